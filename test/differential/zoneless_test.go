package differential

import (
	"testing"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// On a machine of one zone, single-numa-node passes no hint on to the device
// manager, which may then pick a device that has no zone.
func TestShortcutsAllowForADeviceWithNoZone(t *testing.T) {
	machine, config := kubelet.Simple(8)
	machine.Devices = append(kubelet.DevicesPerZone(pods.GPU, 3), kubelet.Device{Resource: pods.GPU, ID: "nowhere"})
	s := newTwin(t, machine, config).seen
	d := numa.Compile(pods.New("pod", pods.App("app", pods.CPU(1), pods.Memory("1Gi"), pods.GPUs(1))))

	var v numa.Verdict
	s.Machine.Admit(&s.State, d, &v)
	if !v.Admitted() || worstAlignment(&v) != numa.Split {
		t.Fatalf("the model gives %s, aligned as %s", v.Refusal.Rule, worstAlignment(&v))
	}
	pending := numa.PendingPods{Demands: []*numa.Demand{d}}
	if !new(numa.Headroom).Suffices(s.Machine, &s.State, pending) {
		t.Error("there is no headroom for a pod that takes any alignment")
	}
	pending.Aligned = true
	if new(numa.Headroom).Suffices(s.Machine, &s.State, pending) {
		t.Error("the headroom promises an alignment")
	}
	if s.Machine.Monotone(d) {
		t.Error("releasing that device is said to leave the alignment as it is")
	}
}
