package report

import (
	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/kubeletconfig"
)

// completeness is how a pod's holdings compare with its spec. The values go from best to worst.
type completeness int

const (
	complete completeness = iota
	// partial holdings lack something, and match the spec as far as they go.
	partial
	// mismatch holdings have something that the spec does not ask for.
	mismatch
)

func compareAmounts(held, wanted int64) completeness {
	switch held {
	case wanted:
		return complete
	case 0:
		return partial
	}
	return mismatch
}

func (b *builder) completeness(pod *Pod, h holdings) completeness {
	for name, s := range h {
		if name != checkpoint.WholePod && pod.container(name) == nil && !s.empty() {
			return mismatch
		}
	}
	if pod.podLevel && !b.features.PinsPodLevel && b.Kubelet.FeatureGates["PodLevelResourceManagers"] {
		// What such a pod gets is not modelled, so only its container statuses show that its allocation is complete.
		if pod.admitted {
			return complete
		}
		return partial
	}
	result := complete
	for i := range pod.containers {
		c := &pod.containers[i]
		result = max(result, b.cpuAndMemoryCompleteness(pod, c, h[c.Name]), b.deviceCompleteness(c, h[c.Name]))
	}
	return result
}

func (b *builder) cpuAndMemoryCompleteness(pod *Pod, c *podinfo.Container, s share) completeness {
	cpus, memory := requested(c, v1.ResourceCPU), requested(c, v1.ResourceMemory)
	if pod.podLevel && !b.features.PinsPodLevel {
		cpus, memory = 0, 0
	}
	result, isInit := complete, c.Kind == podinfo.InitContainer
	// Only the checkpoints show what a plain init container holds.
	if b.report.Kubelet.CPUPolicy == kubeletconfig.CPUStatic && (!isInit || b.Checkpoints.CPU != nil) {
		result = compareAmounts(int64(s.cpus.Size()), cpus)
	}
	// A plain init container's memory shrinks as later containers reuse it, and goes when they start.
	if b.report.Kubelet.MemoryPolicy == kubeletconfig.MemoryStatic && !isInit {
		var held int64
		for _, block := range s.memory {
			if block.Resource == string(v1.ResourceMemory) {
				held += block.Size
			}
		}
		result = max(result, compareAmounts(held, memory))
	}
	return result
}

func (b *builder) deviceCompleteness(c *podinfo.Container, s share) completeness {
	result := complete
	if c.Kind == podinfo.InitContainer && b.Checkpoints.Devices == nil {
		return result
	}
	for _, r := range c.Requests {
		if r.Kind != podinfo.Device {
			continue
		}
		if held := s.deviceCount(r.Name); held > 0 || b.hasPlugin(r.Name) {
			result = max(result, compareAmounts(held, b.fromPlugin(r)))
		}
	}
	return result
}

// fromPlugin returns how many of the requested devices the kubelet takes from a plugin, if there is one.
func (b *builder) fromPlugin(r podinfo.Request) int64 {
	if r.DRA && !b.features.NoDRAExtendedResources {
		return 0
	}
	return r.Amount
}
