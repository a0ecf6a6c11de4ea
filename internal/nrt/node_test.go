package nrt

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/model/numa"
)

func TestVersionsAndGates(t *testing.T) {
	type gates = map[string]bool
	const managers, resizeCPUs, resizeMemory = "PodLevelResourceManagers=true", "InPlacePodVerticalScalingExclusiveCPUs=true", "InPlacePodVerticalScalingExclusiveMemory=true"
	for _, c := range []struct {
		name, version      string
		gates              gates
		rules              string
		unmodelled         []string
		caution            numa.Caution
		pins, rejects, dra bool
	}{
		{name: "no version", rules: "1.37", dra: true},
		{name: "an unreadable version", version: "sandbox", rules: "1.37", dra: true},
		{name: "a private build", version: "v0.0.0-master+$Format:%H$", rules: "1.37", dra: true},
		{name: "EKS", version: "v1.32.9-eks-113cf36", rules: "1.32", pins: true},
		{name: "GKE", version: "v1.34.1-gke.1829001", rules: "1.34"},
		{name: "k3s", version: "v1.36.2+k3s1", rules: "1.36", dra: true},
		{name: "a release candidate", version: "v1.38.0-rc.0", rules: "1.38", dra: true},
		{name: "too old", version: "v1.31.14", rules: "1.32", pins: true, unmodelled: []string{"kubeletVersion=1.31"}, caution: numa.CautionUnknown},
		{name: "too new", version: "v1.39.0", rules: "1.38", dra: true, unmodelled: []string{"kubeletVersion=1.39"}, caution: numa.CautionUnknown},
		{name: "another major version", version: "v2.35.0", rules: "1.38", dra: true, unmodelled: []string{"kubeletVersion=2.35"}, caution: numa.CautionUnknown},
		{name: "1.33 pins whatever the gate", version: "v1.33.0", gates: gates{"PodLevelResources": true}, rules: "1.33", pins: true},
		{name: "1.34 rejects with the gate off", version: "v1.34.0", gates: gates{"PodLevelResources": false}, rules: "1.34", rejects: true},
		{name: "AllBeta off", version: "v1.36.0", gates: gates{"AllBeta": false}, rules: "1.36", rejects: true},
		{name: "AllBeta leaves a locked gate alone", version: "v1.38.0", gates: gates{"AllBeta": false}, rules: "1.38", dra: true},
		{name: "AllBeta while the managers are alpha", version: "v1.36.0", gates: gates{"AllBeta": true}, rules: "1.36", dra: true},
		{name: "AllBeta once they are beta", version: "v1.37.0", gates: gates{"AllBeta": true}, rules: "1.37", dra: true,
			unmodelled: []string{managers}, caution: numa.CautionPodLevel},
		{name: "AllAlpha before the managers exist", version: "v1.35.0", gates: gates{"AllAlpha": true}, rules: "1.35", dra: true,
			unmodelled: []string{resizeCPUs, resizeMemory}, caution: numa.CautionResize},
		{name: "AllAlpha while they are alpha", version: "v1.36.0", gates: gates{"AllAlpha": true}, rules: "1.36", dra: true,
			unmodelled: []string{resizeCPUs, resizeMemory, managers}, caution: numa.CautionResize | numa.CautionPodLevel},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := busyReport(2, 0)
			r.Kubelet.FeatureGates = c.gates
			var d Decoder
			// Going by way of another version shows that nothing of it is left over.
			s := d.ForNode(d.ForNode(mustDecode(t, &d, mustEncode(t, r)), nodeOf("v1.30.0")), nodeOf(c.version)).Machine.Settings()
			if got := s.Version.Rules().String(); got != c.rules {
				t.Errorf("the rules of %s, want %s", got, c.rules)
			}
			if !slices.Equal(s.Unmodelled, c.unmodelled) || s.Caution != c.caution {
				t.Errorf("unmodelled: %q with caution %b, want %q with %b", s.Unmodelled, s.Caution, c.unmodelled, c.caution)
			}
			if f := s.Features; f.PinsPodLevel != c.pins || f.RejectsPodLevel != c.rejects || f.NoDRAExtendedResources == c.dra {
				t.Errorf("features: %+v", f)
			}
		})
	}
}

func TestNodesOfOneVersionShareAMachine(t *testing.T) {
	for name, decode := range map[string]func(*Decoder) *Snapshot{
		"ours": func(d *Decoder) *Snapshot { return mustDecode(t, d, golden(t)) },
		"counts": func(d *Decoder) *Snapshot {
			return mustDecode(t, d, foreign("restricted", zoneOf("node-0", "cpu 8 8 8")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			var d Decoder
			s := decode(&d)
			old := d.ForNode(s, nodeOf("v1.33.1"))
			switch {
			case d.ForNode(s, nodeOf("v1.37.2")) != s || d.ForNode(s, nil) != s || d.ForNode(old, nodeOf("v1.33.9")) != old:
				t.Error("a snapshot was copied although its rules stay")
			case !old.Machine.Settings().Features.PinsPodLevel || s.Machine.Settings().Features.PinsPodLevel:
				t.Error("the copy should have 1.33's rules, and the original 1.37's")
			case d.ForNode(decode(&d), nodeOf("v1.33.4-eks")).Machine != old.Machine:
				t.Error("equal nodes have different machines")
			case d.ForNode(old, nodeOf("v1.37.0")).Machine != s.Machine:
				t.Error("an upgraded node does not share the machine of its new version")
			}
		})
	}
}

func TestADeadPoolThatTheNodeDoesNotOfferIsServedByDRA(t *testing.T) {
	const gpu = "example.com/gpu"
	for _, c := range []struct {
		name, counts, offered, version string
		want                           []string
	}{
		{"the plugin is gone", "4 0 0", "0", "v1.37.0", []string{gpu}},
		{"the Node has yet to notice", "4 0 0", "4", "v1.37.0", nil},
		{"the plugin is back", "4 4 4", "0", "v1.37.0", nil},
		{"the gate is off", "4 0 0", "0", "v1.35.0", nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			var d Decoder
			node := &v1.Node{Status: v1.NodeStatus{Allocatable: v1.ResourceList{gpu: resource.MustParse(c.offered)}}}
			node.Status.NodeInfo.KubeletVersion = c.version
			s := d.ForNode(mustDecode(t, &d, foreign("none", zoneOf("node-0", "cpu 8 8 8", gpu+" "+c.counts))), node)
			if got := s.Machine.Settings().ServedByDRA; !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestOnlyAPageSizeThatTheMachineLacksIsACrash(t *testing.T) {
	report := busyReport(2, 0)
	report.Exclude = []string{"hugepages-1Gi"}
	ours, err := Encode("worker", report)
	if err != nil {
		t.Fatal(err)
	}
	counts := foreign("single-numa-node", zoneOf("node-0", "memory 8Gi 8Gi 8Gi", hugepages+" 1Gi 1Gi 1Gi"), zoneOf("node-1", "memory 8Gi 8Gi 8Gi"))
	for _, c := range []struct {
		name    string
		object  *object
		size    v1.ResourceName
		crashes bool
	}{
		{"a size that is listed", ours, hugepages, false},
		{"a size that the updater excludes", ours, "hugepages-1Gi", false},
		{"an empty pool that a publisher leaves out of one zone", counts, hugepages, false},
		{"an empty pool that it leaves out of all", counts, "hugepages-1Gi", false},
		{"a size that the Node lacks too", ours, "hugepages-32Mi", true},
		{"the same with counts", counts, "hugepages-32Mi", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			var d Decoder
			node := &v1.Node{Status: v1.NodeStatus{Allocatable: v1.ResourceList{hugepages: resource.MustParse("1Gi"), "hugepages-1Gi": {}}}}
			s := d.ForNode(mustDecode(t, &d, c.object), node)
			limits := v1.ResourceList{v1.ResourceCPU: resource.MustParse("500m"), v1.ResourceMemory: resource.MustParse("1Gi"), c.size: {}}
			demand := numa.Compile(&v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Name: "app", Resources: v1.ResourceRequirements{Limits: limits}}}}})
			var v numa.Verdict
			s.Machine.Admit(s.Machine.Idle(), demand, &v)
			if (v.Refusal.Rule == numa.RuleKubeletCrash) != c.crashes {
				t.Errorf("the verdict is %s, want a crash: %t", v.Refusal.Rule, c.crashes)
			}
		})
	}
}

// TestEveryFieldIsInTheMachineKey finds the fields by reflection, so that it covers new ones.
func TestEveryFieldIsInTheMachineKey(t *testing.T) {
	// The CPUs are left out because the key has the text that they are parsed from.
	spec := struct {
		Settings numa.Settings
		Zone     numa.Zone
		Pool     numa.DevicePool
	}{}
	key := func() machineKey {
		return keyOf(&numa.Spec{Settings: spec.Settings, Zones: []numa.Zone{spec.Zone}, Devices: []numa.DevicePool{spec.Pool}}, nil)
	}
	var vary func(path string, v reflect.Value)
	vary = func(path string, v reflect.Value) {
		before := key()
		switch {
		case v.Kind() == reflect.Struct:
			for field, value := range v.Fields() {
				vary(path+"."+field.Name, value)
			}
			return
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		case v.Kind() == reflect.String:
			v.SetString("x")
		case v.CanInt():
			v.SetInt(1)
		case v.CanUint():
			v.SetUint(1)
		case v.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			defer vary(path+"[0]", v.Index(0))
		case v.Kind() == reflect.Map:
			v.Set(reflect.MakeMap(v.Type()))
			v.SetMapIndex(reflect.Zero(v.Type().Key()), reflect.Zero(v.Type().Elem()))
		default:
			t.Fatalf("%s is a %s, which the key would not hold by value", path, v.Kind())
		}
		if key() == before {
			t.Errorf("machines that differ in %s have one key", path)
		}
	}
	vary("Spec", reflect.ValueOf(&spec).Elem())
}

func TestNotesAndZonelessDevicesAreReadBack(t *testing.T) {
	r := busyReport(2, 0)
	r.ConfigSource = "file"
	r.SharedDevices = []SharedDevice{{Resource: "example.com/gpu", ID: "a b=\n%", Pods: []types.UID{"one", "two"}}}
	pools := []numa.DevicePool{
		{Resource: "z.io/empty", Capacity: 1, Topology: numa.EmptyTopology},
		{Resource: "z.io/unknown", Capacity: 1, Healthy: 1, Topology: numa.UnknownZone},
	}
	r.Devices = append(r.Devices, pools...)
	obj := mustEncode(t, r)
	if text, _ := attribute(obj.Attributes, attrDevices); !strings.Contains(text, "unknown-zone capacity=1 healthy=0 free=0") {
		t.Errorf("an older reader would take devices that cannot be aligned for usable:\n%s", text)
	}
	s := mustDecode(t, new(Decoder), obj)
	if diff := cmp.Diff(r.SharedDevices, s.SharedDevices); diff != "" || s.ConfigSource != r.ConfigSource {
		t.Errorf("config source %q; shared devices (-want +got):\n%s", s.ConfigSource, diff)
	}
	if got := s.Machine.Spec().Devices; !slices.Equal(got[len(got)-2:], pools) {
		t.Errorf("pools: %+v", got)
	}
}

// nodeOf returns a Node that says only which version its kubelet has.
func nodeOf(kubeletVersion string) *v1.Node {
	return &v1.Node{Status: v1.NodeStatus{NodeInfo: v1.NodeSystemInfo{KubeletVersion: kubeletVersion}}}
}
