package nrt

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/numafit/numafit/internal/model/numa"
)

// checkIsGolden compares a snapshot with what the model makes of goldenReport
// when no encoding comes between.
func checkIsGolden(t *testing.T, s *Snapshot) {
	t.Helper()
	r := goldenReport()
	m := must(numa.NewMachine(numa.Spec{
		Settings: numa.Settings{
			Policy: numa.PolicyRestricted, Scope: numa.ScopePod,
			PreferClosest: true, StaticCPU: true, StaticMemory: true, FullPCPUsOnly: true,
		},
		Zones: r.Zones, CPUs: r.CPUs, Devices: r.Devices,
	}))
	if !s.Exact || s.Warning != "" || s.Fingerprint != r.Fingerprint || len(s.Pods) != len(r.Pods) {
		t.Fatalf("snapshot = %+v", s)
	}
	if diff := cmp.Diff(m.Spec(), s.Machine.Spec(), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("machine (-want +got):\n%s", diff)
	}
	if state := must(m.NewState(r.Free)); !bytes.Equal(state.AppendKey(nil), s.State.AppendKey(nil)) {
		t.Errorf("free = %+v, want %+v", s.Machine.Free(&s.State), r.Free)
	}
	for i, want := range r.Pods {
		got, holds, temporary := &s.Pods[i], holdingOf(m, want.Holds), holdingOf(m, want.Temporary)
		if got.UID != want.UID || got.Static != want.Static ||
			!bytes.Equal(got.Holding.AppendKey(nil), holds.AppendKey(nil)) ||
			!bytes.Equal(got.Temporary.AppendKey(nil), temporary.AppendKey(nil)) {
			t.Errorf("pod = %+v, want %+v", got, want)
		}
	}
}

func TestDecodeReadsFormat1(t *testing.T) {
	checkIsGolden(t, mustDecode(t, new(Decoder), golden(t)))
}

func TestLostDevicesAreNeitherFreeNorComeBack(t *testing.T) {
	r := goldenReport()
	r.DevicesLost = true
	obj := must(Encode("node", r))
	if diff := cmp.Diff(golden(t).Zones, obj.Zones); diff != "" {
		t.Errorf("other readers see a change (-before +after):\n%s", diff)
	}

	s := mustDecode(t, new(Decoder), obj)
	if !s.Exact || len(s.Pods) != len(r.Pods) {
		t.Fatalf("snapshot = %+v", s)
	}
	for i, pod := range s.Pods {
		if held := s.Machine.Allocation(&pod.Holding); len(held.Devices) > 0 || held.CPUs.String() != r.Pods[i].Holds.CPUs.String() {
			t.Errorf("pod %s would give back %+v, want its CPUs and no device", pod.UID, held)
		}
	}
	for i := range r.Devices {
		r.Devices[i].Healthy = 0
	}
	if diff := cmp.Diff(r.Devices, s.Machine.Spec().Devices); diff != "" {
		t.Errorf("devices (-want +got):\n%s", diff)
	}
}

func TestDecodeIgnoresTheOrderOfLists(t *testing.T) {
	obj := golden(t)
	slices.Reverse(obj.Attributes)
	slices.Reverse(obj.Zones)
	for _, z := range obj.Zones {
		slices.Reverse(z.Attributes)
		slices.Reverse(z.Costs)
		slices.Reverse(z.Resources)
	}
	checkIsGolden(t, mustDecode(t, new(Decoder), obj))
}

func TestDecodeSkipsWhatALaterReleaseAdds(t *testing.T) {
	obj := golden(t)
	for _, list := range []*v1alpha2.AttributeList{&obj.Attributes, &obj.Zones[0].Attributes} {
		for i, a := range *list {
			if slices.Contains([]string{attrDevices, attrPods, attrCPUs, attrMemoryGroup}, a.Name) {
				(*list)[i].Value = strings.ReplaceAll(a.Value+"\n", "\n", " later=1 word\n")
			}
		}
		setAttribute(list, "numafit.io/later", "?")
	}
	checkIsGolden(t, mustDecode(t, new(Decoder), obj))
}

func TestDecodeFallsBackToCounts(t *testing.T) {
	top := func(name, value string) func(*object) {
		return func(obj *object) { setAttribute(&obj.Attributes, name, value) }
	}
	inZone := func(name, value string) func(*object) {
		return func(obj *object) { setAttribute(&obj.Zones[1].Attributes, name, value) }
	}
	for _, tc := range []struct {
		name    string
		change  func(*object)
		warning string
	}{
		{"a newer format", top(attrFormat, "2"), `numafit.io/format is "2"`},
		{"another publisher wrote equal counts", func(obj *object) {
			obj.Zones[0].Attributes, obj.Zones[1].Attributes = nil, nil
		}, "another publisher has rewritten the zones"},
		{"a count of CPUs was edited", func(obj *object) { obj.Zones[1].Resources[0].Available.Set(5) }, "lists 6 CPUs, but 5 are available"},
		{"a count of devices was edited", func(obj *object) { obj.Zones[1].Resources[3].Available.Set(0) }, "does not match the counts of zone node-8"},
		{"no CPU policy", func(obj *object) { dropAttribute(&obj.Attributes, attrCPUPolicy) }, "cpu-manager-policy is missing"},
		{"a badly escaped option", top(attrCPUOptions, "a=%zz"), "badly escaped"},
		{"a gate that is no boolean", top(attrFeatureGates, "A=maybe"), "neither true nor false"},
		{"a pool with no counts", top(attrDevices, "resource=a.io/b"), "a pool needs"},
		{"a pod in a zone that is not there", top(attrPods, "a memory@3=1Gi"), "there is no zone node-3"},
		{"a size that overflows", top(attrPods, "a memory@0=9007199254740992Ti"), "is not a size"},
		{"too many pods", top(attrPods, strings.Repeat("a\n", maxPods)), "more than 4096 pods"},
		{"a huge range", inZone(attrFreeCPUs, "0-60000"), "more than 8192 IDs"},
		{"a backward range", inZone(attrFreeCPUs, "7-5"), `"7-5" is not an ID or a range`},
		{"a free CPU twice", inZone(attrFreeCPUs, "5-7,5-7"), "lists a CPU twice"},
		{"uneven threads", inZone(attrCPUs, "socket=1 cache=2 threads=4-7/12"), "differ in length"},
		{"a layout of another size", inZone(attrCPUs, "socket=1 cache=2 threads=4-7"), "does not match the counts"},
		{"a reserved CPU of another zone", inZone(attrReservedCPUs, "0"), "one of another zone"},
		{"half a memory group", inZone(attrMemoryGroup, "zones=8"), "a group needs"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var d Decoder
			obj := golden(t)
			tc.change(obj)
			got := mustDecode(t, &d, obj)
			if got.Exact || len(got.Pods) > 0 || !strings.Contains(got.Warning, tc.warning) {
				t.Errorf("exact = %t, %d pods, warning = %q, want one with %q", got.Exact, len(got.Pods), got.Warning, tc.warning)
			}

			dropAttribute(&obj.Attributes, attrFormat)
			counts := mustDecode(t, &d, obj)
			if got.Machine != counts.Machine || !bytes.Equal(got.State.AppendKey(nil), counts.State.AppendKey(nil)) || got.Fingerprint == "" {
				t.Errorf("snapshot = %+v, want that of the counts, %+v", got, counts)
			}
		})
	}
}

func TestDecodeReadsTheFingerprint(t *testing.T) {
	obj := foreign("none", zoneOf("node-0"))
	check := func(value, method string) {
		t.Helper()
		if s := mustDecode(t, new(Decoder), obj); s.Fingerprint != value || s.FingerprintMethod != method {
			t.Errorf("fingerprint = %q by %q, want %q by %q", s.Fingerprint, s.FingerprintMethod, value, method)
		}
	}
	setAttribute(&obj.Attributes, attrFingerprintMethod, FingerprintExclusive)
	check("", "")
	obj.Annotations = map[string]string{annotationFingerprint: "annotated"}
	check("annotated", FingerprintAll)
	setAttribute(&obj.Attributes, attrFingerprint, "attributed")
	check("attributed", FingerprintExclusive)
}

func TestOnlyTheOwnerOfTheZonesDatesTheSnapshot(t *testing.T) {
	entry := func(second int64, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Time: &metav1.Time{Time: time.Unix(second, 0)}, FieldsV1: metav1.NewFieldsV1(fields)}
	}
	obj := golden(t)
	obj.ManagedFields = []metav1.ManagedFieldsEntry{entry(100, `{"f:zones":{}}`), entry(200, `{"f:metadata":{}}`), {}}
	if got := mustDecode(t, new(Decoder), obj).Written; got.Unix() != 100 {
		t.Errorf("written at %d, want 100", got.Unix())
	}
}

func TestLikeNodesShareAMachine(t *testing.T) {
	var d Decoder
	first := mustDecode(t, &d, mustEncode(t, busyReport(2, 0))).Machine
	if mustDecode(t, &d, mustEncode(t, busyReport(2, 5))).Machine != first {
		t.Error("nodes that differ only in their pods have different machines")
	}
	for name, change := range map[string]func(*Report){
		"scope":       func(r *Report) { r.Kubelet.TopologyScope = "pod" },
		"option":      func(r *Report) { r.Kubelet.CPUOptions = map[string]string{"full-pcpus-only": "true"} },
		"gate":        func(r *Report) { r.Kubelet.FeatureGates = map[string]bool{"AllBeta": true} },
		"zone ID":     func(r *Report) { r.Zones[1].ID = 2 },
		"distance":    func(r *Report) { r.Zones[0].Distances[1]++ },
		"memory":      func(r *Report) { r.Zones[0].Memory["memory"]++ },
		"cache":       func(r *Report) { r.CPUs[0].Uncore, r.CPUs[32].Uncore = 1, 1 },
		"device pool": func(r *Report) { r.Devices[0].Capacity++ },
	} {
		r := busyReport(2, 0)
		change(r)
		if mustDecode(t, &d, mustEncode(t, r)).Machine == first {
			t.Errorf("nodes with a different %s share a machine", name)
		}
	}
}

func TestMachinesThatNobodyUsesAreForgotten(t *testing.T) {
	var d Decoder
	kept := mustDecode(t, &d, golden(t))
	for i := range 100 {
		mustDecode(t, &d, foreign("restricted", zoneOf("node-0", fmt.Sprintf("cpu %d 1 1", i+1))))
	}
	for deadline := time.Now().Add(wait.ForeverTestTimeout); ; runtime.GC() {
		d.machines.mu.Lock()
		n := len(d.machines.byKey)
		d.machines.mu.Unlock()
		if n == 1 {
			break
		}
		if time.Now().After(deadline) {
			t.Fatalf("%d machines are remembered, want 1", n)
		}
	}
	if mustDecode(t, &d, golden(t)).Machine != kept.Machine {
		t.Error("a machine in use was forgotten")
	}
}

func BenchmarkDecode(b *testing.B) {
	counts := mustEncode(b, busyReport(4, 8))
	dropAttribute(&counts.Attributes, attrFormat)
	for _, bc := range []struct {
		name string
		obj  *object
	}{
		{"counts", counts},
		{"zones=4/pods=8", mustEncode(b, busyReport(4, 8))},
		{"zones=8/pods=110", mustEncode(b, busyReport(8, 110))},
	} {
		b.Run(bc.name, func(b *testing.B) {
			var d Decoder
			kept := mustDecode(b, &d, bc.obj)
			b.ReportAllocs()
			for b.Loop() {
				mustDecode(b, &d, bc.obj)
			}
			runtime.KeepAlive(kept)
		})
	}
}
