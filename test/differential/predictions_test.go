package differential

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// TestAssumedPodsAreChargedToOneZone predicts several pods from one snapshot, and only then asks the kubelet.
func TestAssumedPodsAreChargedToOneZone(t *testing.T) {
	for name, c := range map[string]struct {
		node setup
		want []numa.Mask
	}{
		"the kubelet packs the first zone":   {zones(36, 36), []numa.Mask{zone0, zone0, zone0, zone0}},
		"a pod leaves the other zone intact": {zones(4, 4), []numa.Mask{zone0, zone1}},
	} {
		t.Run(name, func(t *testing.T) {
			tw := c.node.start(t)
			state := tw.seen.State
			var v numa.Verdict
			for i, want := range c.want {
				pod := pods.Pinned(fmt.Sprint("pod", i), 4)
				tw.seen.Machine.Admit(&state, numa.Compile(pod), &v)
				if !v.Admitted() || v.Outcomes[0].Zones != want {
					t.Fatalf("pod %d: got %s and %+v, want zones %b", i, v.Refusal.Rule, v.Outcomes, want)
				}
				state = v.Outcomes[0].State.Clone()
				if result := tw.Admit(pod); !result.Admit {
					t.Fatal(result.Message)
				}
			}
			tw.compareWithManagers(&state)
		})
	}
}

func TestZoneNamesAndOrderDoNotMatter(t *testing.T) {
	tw := zones(8, 8).with(free(4, 4)).start(t)
	object, err := tw.Publish(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	slices.Reverse(object.Zones)
	renamed := object.DeepCopy()
	renamed.Zones[0].Name = "node-63"

	pod := pods.Pinned("pod", 4)
	tw.admit(pod)
	want := tw.Holdings(pod)[0].CPUs
	for _, object := range []*v1alpha2.NodeResourceTopology{object, renamed} {
		s, err := new(nrt.Decoder).Decode(object)
		if err != nil || !s.Exact {
			t.Fatalf("decoding: %v, %+v", err, s)
		}
		var v numa.Verdict
		s.Machine.Admit(&s.State, numa.Compile(pod), &v)
		if got := s.Machine.Allocation(&v.Outcomes[0].Holding).CPUs; !got.Equals(want) {
			t.Errorf("with %s listed first the pod gets CPUs %s, want %s", object.Zones[0].Name, got, want)
		}
	}
}

// TestHiddenInitCPUsFillAZone follows what a real two-zone node went through.
// podresources shows three free CPUs in zone 0, which a finished init container still holds.
func TestHiddenInitCPUsFillAZone(t *testing.T) {
	tw := zones(0, 0).with(smt(4, 4), reserved(0, 1), staticMemory(2), hugePages(2*kubelet.MiB, 64), gpus(2, 2)).start(t)
	for i, p := range []pod{
		{app(cpu(2), pods.Amount("hugepages-2Mi", "16Mi"))},
		{first(cpu(4), memory("256Mi")), app(cpu(1))},
		{sidecar(cpu(1)), app(cpu(2))},
		{app(halfCPU), pods.Burstable()},
		{app(cpu(1), gpu(1))},
	} {
		pod := pods.New(fmt.Sprint("pod", i), p...)
		tw.admit(pod)
		tw.start(pod)
	}
	if got, want := tw.seen.Machine.Free(&tw.seen.State).CPUs, cpuset.New(12, 13, 14, 15); !got.Equals(want) {
		t.Errorf("free CPUs are %s, want %s", got, want)
	}
	counts, err := tw.ObserveCounts(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if got := counts.Machine.Free(&counts.State).Zones[0].CPUs; got != 3 {
		t.Errorf("podresources shows %d free CPUs in zone 0, want 3", got)
	}
	for _, pod := range []*v1.Pod{pods.Pinned("large", 9), pods.New("hidden", app(cpu(1), gpu(2)))} {
		if result := tw.admit(pod); result.Reason != podinfo.ReasonTopologyAffinity || tw.verdict.Admitted() {
			t.Errorf("%s: the kubelet says %+v, and the model %s", pod.Name, result, tw.verdict.Refusal.Rule)
		}
	}
}

// TestUnhealthyDevices shows that they are never handed out, yet still set the preferred width.
func TestUnhealthyDevices(t *testing.T) {
	tw := zones(8, 8).with(restricted, gpus(2, 2)).start(t)
	all := tw.Machine().Devices
	for _, c := range []struct {
		fail []kubelet.Device
		gpus int
		says string
	}{
		{fail: []kubelet.Device{all[0], all[2]}, gpus: 2, says: "no NUMA zone has 2 free example.com/gpu"},
		{fail: []kubelet.Device{all[1], all[3]}, gpus: 0, says: "no device is healthy"},
	} {
		for _, d := range c.fail {
			if err := tw.SetHealthy(d.Resource, d.ID, false); err != nil {
				t.Fatal(err)
			}
		}
		tw.look()
		pod := pods.New("pod", app(gpu(c.gpus)))
		tw.admit(pod)
		if message := tw.verdict.Refusal.Message(numa.Compile(pod)); !strings.Contains(message, c.says) {
			t.Errorf("%d GPUs: got %q, want %q", c.gpus, message, c.says)
		}
	}
}

// TestAPoolThatHasMovedToDRA checks a pending pod, whose status does not yet say
// that DRA serves it, while the kubelet still lists the old plugin's devices.
func TestAPoolThatHasMovedToDRA(t *testing.T) {
	for _, c := range []struct {
		name string
		node setup
		want string
	}{
		{"no policy", small(policy(kubelet.PolicyNone), gpus(1, 1)), ""},
		{"best-effort", small(bestEffort, gpus(1, 1)), ""},
		{"a strict policy still asks for hints", small(gpus(1, 1)), podinfo.ReasonTopologyAffinity},
		{"unless the devices had no zones", small(devices(kubelet.Devices(pods.GPU, 2))), ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			tw := c.node.start(t)
			for _, d := range tw.Machine().Devices {
				if err := tw.SetHealthy(d.Resource, d.ID, false); err != nil {
					t.Fatal(err)
				}
			}
			tw.look()
			s := tw.decoder.ForNode(tw.seen, &v1.Node{Status: v1.NodeStatus{Allocatable: gpu(0)}})
			var v numa.Verdict
			s.Machine.Admit(&s.State, numa.Compile(pods.New("pending", app(cpu(2), gpu(1)))), &v)
			result := tw.admit(pods.New("bound", app(cpu(2), gpu(1)), gpusByDRA))
			if result.Reason != c.want || v.Refusal.KubeletReason() != c.want {
				t.Fatalf("the kubelet says %+v and the model %s, want %q", result, v.Refusal.Rule, c.want)
			}
			if result.Admit && !v.Outcomes[0].State.Equal(&tw.seen.State) {
				t.Errorf("the pod leaves %+v, but the model %+v", s.Machine.Free(&tw.seen.State), s.Machine.Free(&v.Outcomes[0].State))
			}
		})
	}
}
