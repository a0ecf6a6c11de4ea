package nrt

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"unicode"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/input/quantity"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/test/fuzzbound"
)

// largestObject is all that etcd stores by default.
const largestObject = 3 << 19

// FuzzDecode changes whole objects, which mostly reaches the standard part.
func FuzzDecode(f *testing.F) {
	for _, obj := range []*object{
		golden(f),
		{},
		foreign("none", zoneOf("node-0", "cpu 8 7 -1", "cpu 1e99 9 9", gpu+" 1 2 3")),
		foreign("restricted", zoneOf("node-64", "cpu 8 7 3", gpu+" 2 2 1"), zoneOf("node-0", "cpu 8 8 8", "memory 9Gi 8Gi 1Gi")),
	} {
		f.Add(must(json.Marshal(obj)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		obj := &object{}
		if quantity.Unmarshal(data, obj) != nil {
			t.Skip()
		}
		exercise(t, obj)
	})
}

// FuzzAttribute changes one attribute of a sound object.
func FuzzAttribute(f *testing.F) {
	sound := golden(f)
	for i, value := range attributeValues(sound) {
		f.Add(uint(i), *value)
	}
	f.Fuzz(func(t *testing.T, i uint, value string) { exerciseAttribute(t, sound, i, value) })
}

// TestDamagedAttributes is a seeded share of FuzzAttribute, which without -fuzz tries only sound values.
func TestDamagedAttributes(t *testing.T) {
	rounds := 3000
	if os.Getenv("NUMAFIT_SOAK") != "" {
		rounds *= 20
	}
	sound, random := golden(t), rand.New(rand.NewPCG(1, 0))
	values := attributeValues(sound)
	pieces := []string{"", " ", "\n", "=", "@", ",", "-", "/", "%", "0", "8", "65535", "99999999999999999999", "Ti", "\x1b", "\xff"}
	for range rounds {
		i := random.IntN(len(values))
		value := *values[i]
		for range 1 + random.IntN(3) {
			// Replace a few bytes by a piece of syntax, or by the end of some attribute.
			piece := pieces[random.IntN(len(pieces))]
			if other := *values[random.IntN(len(values))]; random.IntN(4) == 0 {
				piece = other[random.IntN(len(other)+1):]
			}
			at := random.IntN(len(value) + 1)
			value = value[:at] + piece + value[min(at+random.IntN(3), len(value)):]
		}
		exerciseAttribute(t, sound, uint(i), value)
		if t.Failed() {
			t.Fatalf("attribute %d was %q", i, value)
		}
	}
}

// TestTheLargestAttributes tries, in every attribute, values of a size that a fuzzer does not reach.
func TestTheLargestAttributes(t *testing.T) {
	sound := golden(t)
	for _, pattern := range []string{
		"9#", "0-8191,", "0-1/", "option-#=true ", "%25#", " \n",
		"socket=0 cache=# threads=0-4095/4096-8191\n",
		"resource=example.com/d# zones=0,8 capacity=1 healthy=1 free=1\n",
		"resource=example.com/d zones=0-8191 ", "zones=0,8 ", "threads=0-8191 ",
		"pod-#\n", "pod-# cpus=1-2\n", "pod-# cpus=0-8191\n", "cpus=0-8191 ", "memory@0,8=1 ", "example.com/gpu@0=0 ",
	} {
		t.Run(pattern, func(t *testing.T) {
			var value strings.Builder
			for n := 0; value.Len() < largestObject; n++ {
				value.WriteString(strings.ReplaceAll(pattern, "#", fmt.Sprint(n)))
			}
			for i := range attributeValues(sound) {
				exerciseAttribute(t, sound, uint(i), value.String())
			}
		})
	}
}

func attributeValues(obj *object) (all []*string) {
	for i := range obj.Attributes {
		all = append(all, &obj.Attributes[i].Value)
	}
	for _, z := range obj.Zones {
		for i := range z.Attributes {
			all = append(all, &z.Attributes[i].Value)
		}
	}
	return all
}

func exerciseAttribute(t *testing.T, sound *object, i uint, value string) {
	obj := sound.DeepCopy()
	all := attributeValues(obj)
	*all[i%uint(len(all))] = value
	if !exercise(t, obj) {
		t.Error("a bad attribute was an error, where the counts would do")
	}
}

func decodeWithinBounds(t *testing.T, obj *object) (*Snapshot, error) {
	defer fuzzbound.Start(t)()
	return new(Decoder).Decode(obj)
}

// exercise decodes obj and, if it is accepted, uses it as the scheduler would.
func exercise(t *testing.T, obj *object) (accepted bool) {
	checkPrintable := func(message string) {
		if strings.ContainsFunc(message, unicode.IsControl) {
			t.Errorf("the message %q has a control code", message)
		}
	}
	s, err := decodeWithinBounds(t, obj)
	if err != nil {
		checkPrintable(err.Error())
		return false
	}
	checkPrintable(s.Warning + strings.Join(s.Machine.Spec().Settings.Unmodelled, ""))

	emptied := s.State.Clone()
	for i := range s.Pods {
		s.Machine.Release(&emptied, &s.Pods[i].Temporary)
		s.Machine.Release(&emptied, &s.Pods[i].Holding)
	}
	withInit := guaranteed("cpu=4", nic+"=1")
	withInit.Spec.InitContainers = guaranteed("cpu=2", "memory=2Gi").Spec.Containers
	var v numa.Verdict
	for _, pod := range []*v1.Pod{guaranteed("cpu=2"), guaranteed("cpu=10", "memory=9Gi", hugepages+"=2Mi", gpu+"=3"), withInit} {
		for _, state := range []*numa.State{&s.State, &emptied} {
			s.Machine.Admit(state, numa.Compile(pod), &v)
			if v.Refusal.Rule == 0 && len(v.Outcomes) == 0 {
				t.Error("a verdict has neither a refusal nor an outcome")
			}
		}
	}
	return true
}
