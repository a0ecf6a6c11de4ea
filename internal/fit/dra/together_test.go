package dra_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit/dra"
	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

// withZones is a machine of two sockets, with so many GPUs in each zone. Their names are like gpu-z0-1.
func withZones(t *testing.T, scope string, counts ...int) *machine {
	hardware, config := kubelet.Simple(slices.Repeat([]int{4}, len(counts))...)
	for i := range hardware.Zones {
		hardware.Zones[i].Socket = i * 2 / len(counts)
	}
	config.TopologyScope = scope
	m := newMachine(t)
	m.Node, m.slice.Spec.Devices = fixture.NewOn(t, cache.Options{}, hardware, config), claims.GPU.Devices(counts...)
	m.Publish()
	return m
}

func (m *machine) burstable(options ...pods.Option) *v1.Pod {
	return m.Pinned(1, append(options, pods.Burstable())...)
}

// The oracle is the kubelet's device manager under best-effort, which is given the same free devices.
func TestAnUnpinnedPodTakesAsFewZonesAsWithADevicePlugin(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		counts := make([]int, 2+2*r.IntN(3))
		for i := range counts {
			counts[i] = r.IntN(4)
		}
		m := withZones(t, kubelet.ScopeContainer, counts...)
		free := make([]int, len(counts))
		for _, device := range m.slice.Spec.Devices {
			if r.IntN(3) == 0 {
				m.take(device.Name)
			} else {
				free[*device.Attributes[claims.ZoneAttribute].IntValue]++
			}
		}
		wanted := 1 + r.IntN(5)
		inventory, q := m.ask(m.burstable(m.claim(0, gpus(int64(wanted)))), false)
		answer, picks, err := inventory.PickDevices(t.Context(), q)
		fixture.Must(t, err)

		now, onIdleNode := pluginWidth(t, free, wanted), pluginWidth(t, counts, wanted)
		switch name := fmt.Sprintf("%d of %v, with %v free", wanted, counts, free); {
		case (now == 0) != (answer.Result == dra.Unallocatable):
			t.Errorf("%s: got the result %d", name, answer.Result)
		case now > 0 && picks[0].Home.Count() != now:
			t.Errorf("%s: got the zones %b, want %d of them", name, picks[0].Home, now)
		case now > onIdleNode && answer.Result != dra.Apart, now == 1 && answer.Result != dra.Aligned:
			t.Errorf("%s: got the result %d for %d zones, where %d would do", name, answer.Result, now, onIdleNode)
		}
	}
}

// pluginWidth returns how many zones a kubelet takes the devices from, or 0 if it has too few.
func pluginWidth(t *testing.T, free []int, wanted int) int {
	hardware, config := kubelet.Simple(slices.Repeat([]int{2}, len(free))...)
	hardware.Devices, config.TopologyPolicy = kubelet.DevicesPerZone(pods.GPU, free...), kubelet.PolicyBestEffort
	if len(hardware.Devices) < wanted {
		return 0
	}
	k, err := kubelet.New(hardware, config)
	fixture.Must(t, err)
	defer k.Close()
	pod := pods.New("pod", pods.App("app", pods.GPUs(wanted)), pods.Burstable())
	k.Admit(pod)
	zones := map[int]bool{}
	for _, device := range hardware.Devices {
		zones[device.Zones[0]] = zones[device.Zones[0]] || slices.Contains(k.Holdings(pod)[0].Devices[pods.GPU], device.ID)
	}
	width := 0
	for _, used := range zones {
		if used {
			width++
		}
	}
	return width
}

func TestAnUnpinnedPodStaysOnOneSocket(t *testing.T) {
	m := withZones(t, kubelet.ScopeContainer, 1, 1, 1, 1)
	pod := m.burstable(m.claim(0, gpus(2)))
	m.take("gpu-z2-0")
	m.want(pod, false, dra.Aligned, "gpu-z0-0", "gpu-z1-0")
	m.take("gpu-z0-0")
	if got, want := m.want(pod, false, dra.Apart, "gpu-z1-0", "gpu-z3-0"), "the pod's claimed devices would be in NUMA zones 1, 3, and not in zones that are closer together"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheScopeSaysWhichDevicesBelongTogether(t *testing.T) {
	annotated := pods.Annotation("numafit.io/alignment", "single-numa-node")
	for scope, result := range map[string]dra.Result{kubelet.ScopeContainer: dra.Aligned, kubelet.ScopePod: dra.Apart} {
		m := withZones(t, scope, 2, 2)
		inventory, q := m.ask(m.burstable(pods.App("second"), m.claim(0, gpus(2)), m.claim(1, gpus(2)), annotated), true)
		if answer, err := inventory.Align(t.Context(), q); err != nil || answer.Result != result {
			t.Errorf("%s scope: got %+v and the error %v, want the result %d", scope, answer, err, result)
		}
	}
}

func TestAnAllocatedClaimDrawsAnUnpinnedPodsOtherDevices(t *testing.T) {
	m := withZones(t, kubelet.ScopeContainer, 2, 2)
	pod := m.burstable(m.claim(0, gpus(1)), m.claim(0, gpus(1)))
	m.claims["claim-0"].Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{
		Results: []resourceapi.DeviceRequestAllocationResult{{Request: "gpu", Driver: driver, Pool: "pool", Device: "gpu-z0-0"}},
	}}
	m.take("gpu-z0-0")
	m.want(pod, true, dra.Aligned, "gpu-z0-1")
	m.take("gpu-z0-1")
	m.want(pod, true, dra.Apart, "gpu-z1-0")
}

func TestADeviceBorrowsTheZoneOfItsRoot(t *testing.T) {
	m := withZones(t, kubelet.ScopeContainer, 1, 1)
	rootOnly, both := claims.GPU.Publishing(claims.RootAttribute), claims.GPU.Publishing(claims.RootAttribute, claims.ZoneAttribute)
	neighbours := both.Devices(1, 1)
	for i := range neighbours {
		neighbours[i].Name = fmt.Sprint("nic-", i)
		m.take(neighbours[i].Name)
	}
	m.slice.Spec.Devices = append(rootOnly.Devices(1, 1), neighbours...)
	m.Bind(m.Pinned(4))
	pod := m.Pinned(4, m.claim(0, gpus(1)))
	m.want(pod, true, dra.Aligned, "gpu-z1-0")

	// A root with devices in both zones says nothing.
	neighbours[1].Attributes[claims.RootAttribute], m.slice.ResourceVersion = neighbours[0].Attributes[claims.RootAttribute], "2"
	m.want(pod, true, dra.Unknown, "gpu-z0-0")
}
