package differential

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

// This file records some of the oracles' answers, and replays them where no
// oracle has been built. Each file in testdata has one answer a line, in JSON.

var record = flag.Bool("oracle.record", false, "rewrite the oracle's answers in testdata")

// answer is what a kubelet did with one pod.
type answer struct {
	NRT *v1alpha2.NodeResourceTopology
	Pod *v1.Pod
	// Reason is empty if the pod was admitted. Holds then describes what it got.
	Reason, Holds string
}

func answersFile(version numa.Version) string {
	return fmt.Sprintf("testdata/kubelet-%s.jsonl.gz", version)
}

func describeHoldings(m *numa.Machine, holding, temporary *numa.Holding) string {
	var text []byte
	for _, h := range []*numa.Holding{holding, temporary} {
		a := m.Allocation(h)
		text = fmt.Appendf(text, "[cpus=%s", a.CPUs)
		for _, b := range a.Memory {
			text = fmt.Appendf(text, " %s@%b=%d", b.Resource, b.Zones, b.Size)
		}
		for _, d := range a.Devices {
			text = fmt.Appendf(text, " %s@%b=%d", d.Resource, d.Zones, d.Count)
		}
		text = append(text, ']')
	}
	return string(text)
}

// predictedBy reports whether the model gives this answer on a machine.
func (a *answer) predictedBy(m *numa.Machine, s *numa.State) bool {
	var v numa.Verdict
	m.Admit(s, numa.Compile(a.Pod), &v)
	if a.Reason != "" {
		return !v.Admitted() && sameReason(a.Reason, &v)
	}
	return slices.ContainsFunc(v.Outcomes, func(o numa.Outcome) bool { return describeHoldings(m, &o.Holding, &o.Temporary) == a.Holds })
}

// dependsOn returns the machine's features without which the model would not give this answer.
func (a *answer) dependsOn(t testingT, m *numa.Machine, s *numa.State) (features []string) {
	for field, on := range reflect.ValueOf(m.Settings().Features).Fields() {
		if !on.Bool() {
			continue
		}
		spec := m.Spec()
		reflect.ValueOf(&spec.Settings.Features).Elem().FieldByIndex(field.Index).SetBool(false)
		without, err := numa.NewMachine(spec)
		if err != nil {
			t.Fatal(err)
		}
		if !a.predictedBy(without, s) {
			features = append(features, field.Name)
		}
	}
	return features
}

// recorder keeps the first answers of a run, and after those the ones that depend on a feature or have a strategy.
type recorder struct {
	answers   []answer
	byFeature map[string]int
}

const (
	firstAnswers      = 600
	answersPerFeature = 60
)

// newRecorder returns nil unless the flags ask for a recording, which is written if the test passes.
func newRecorder(t *testing.T, version numa.Version) *recorder {
	if !*record {
		return nil
	}
	r := &recorder{byFeature: map[string]int{}}
	t.Cleanup(func() {
		if t.Failed() {
			return
		}
		var file bytes.Buffer
		compressor, err := gzip.NewWriterLevel(&file, gzip.BestCompression)
		for _, a := range r.answers {
			err = errors.Join(err, json.NewEncoder(compressor).Encode(a))
		}
		if err := errors.Join(err, compressor.Close(), os.WriteFile(answersFile(version), file.Bytes(), 0o644)); err != nil {
			t.Error(err)
		}
	})
	return r
}

// ask is called before an admission, and its result after the twin has seen the kubelet's new state.
func (r *recorder) ask(tw *twin, pod *v1.Pod) (answered func(kubelet.Result)) {
	if r == nil || tw.verdict.Partial {
		return func(kubelet.Result) {}
	}
	object, before := tw.published, tw.seen
	return func(result kubelet.Result) {
		a := answer{NRT: object, Pod: &v1.Pod{Spec: pod.Spec, Status: pod.Status}, Reason: result.Reason}
		if held := tw.reported(pod); result.Admit {
			a.Holds = describeHoldings(before.Machine, &held.Holding, &held.Temporary)
		}
		keep := len(r.answers) < firstAnswers
		features := a.dependsOn(tw.t, before.Machine, &before.State)
		if s := before.Machine.Settings(); s.Strategy != numa.StrategyNone && result.Admit {
			features = append(features, fmt.Sprint(s.Strategy, s.Policy))
		}
		for _, feature := range features {
			r.byFeature[feature]++
			keep = keep || r.byFeature[feature] <= answersPerFeature
		}
		if keep {
			// No verdict depends on the pods, and their random UIDs do not compress.
			a.NRT.Attributes = slices.DeleteFunc(a.NRT.Attributes, func(a v1alpha2.AttributeInfo) bool {
				return a.Name == "numafit.io/pods" || a.Name == "nodeTopologyPodsFingerprint"
			})
			r.answers = append(r.answers, a)
		}
	}
}

func TestRecordedAnswers(t *testing.T) {
	needed := map[string]bool{}
	for _, minor := range []int{33, 35, 36, 38} {
		version := numa.Version{Major: 1, Minor: minor}
		t.Run(version.String(), func(t *testing.T) {
			var decoder nrt.Decoder
			answers := readAnswers(t, version)
			if len(answers) < firstAnswers {
				t.Errorf("only %d answers", len(answers))
			}
			for line, a := range answers {
				s, err := decoder.Decode(a.NRT)
				if err != nil || s.Warning != "" {
					t.Fatalf("line %d: decoding: %v, %+v", line+1, err, s)
				}
				s = decoder.ForNode(s, nodeOf(version.String()))
				if !a.predictedBy(s.Machine, &s.State) {
					t.Errorf("line %d of %s: the model does not predict %s%s", line+1, answersFile(version), a.Reason, a.Holds)
				}
				for _, feature := range a.dependsOn(t, s.Machine, &s.State) {
					needed[feature] = true
				}
			}
		})
	}
	for field := range reflect.TypeFor[numa.Features]().Fields() {
		if !needed[field.Name] {
			t.Errorf("no recorded answer depends on the feature %s", field.Name)
		}
	}
}

func readAnswers(t *testing.T, version numa.Version) (answers []answer) {
	file, err := os.Open(answersFile(version))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	for lines := json.NewDecoder(text); lines.More(); {
		var a answer
		if err := lines.Decode(&a); err != nil {
			t.Fatal(err)
		}
		answers = append(answers, a)
	}
	return answers
}
