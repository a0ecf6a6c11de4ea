package demo

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	corehelper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/numafit/numafit/internal/input/quantity"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const (
	// maxZones is the kubelet's own default limit. Its admission takes exponential time in the number of zones.
	maxZones   = 8
	maxThreads = 8
	maxMemory  = 1 << 50
)

// Hardware describes a made-up machine in the terms of the sandbox's flags.
type Hardware struct {
	// Cores is for each zone, and Threads for each core.
	Zones, Cores, Threads int
	// Sockets share the zones evenly. If it is 0, each zone is a socket.
	Sockets int
	// Memory is each zone's, such as "64Gi", with its hugepages.
	Memory string
	// HugePages is each zone's number of pages by their size, such as "2Mi".
	HugePages map[string]int
	// Devices are by resource name: a number for every zone, or one for each, as in "4:0".
	Devices map[string]string
	// DRA has the devices served by DRA drivers, and not by device plugins.
	DRA bool
	// OnlyPCI has those drivers publish no zones, but only PCI addresses and roots.
	OnlyPCI bool

	// coherentGPUs is how many GPUs beside each zone have zones of their own, with no CPUs.
	coherentGPUs int
}

// machine returns the hardware, or an error that names the flag at fault.
func (h Hardware) machine() (kubelet.Machine, error) {
	m := kubelet.Machine{ThreadsPerCore: h.Threads}
	for _, number := range []struct {
		flag       string
		value, max int
	}{{"zones", h.Zones, maxZones}, {"cores", h.Cores, sandbox.MaxCPUs}, {"threads", h.Threads, maxThreads}} {
		if number.value < 1 || number.value > number.max {
			return m, fmt.Errorf("--%s must be from 1 to %d, not %d", number.flag, number.max, number.value)
		}
	}
	if h.Sockets < 0 || h.Sockets > 0 && h.Zones%h.Sockets != 0 {
		return m, fmt.Errorf("--sockets: %d sockets cannot share %d zones evenly", h.Sockets, h.Zones)
	}
	memory, err := bytesOf(h.Memory, 2*kubelet.GiB)
	if err != nil {
		return m, fmt.Errorf("--memory: %w", err)
	}
	pages, left := map[int64]int{}, memory-kubelet.GiB
	for text, n := range h.HugePages {
		size, err := bytesOf(text, 64<<10)
		if err != nil {
			return m, fmt.Errorf("--hugepages: %w", err)
		}
		if n < 0 || int64(n) > left/size {
			return m, fmt.Errorf("--hugepages: %d pages of %s do not fit a zone of %s, beside the other pages and 1Gi that is reserved", n, text, h.Memory)
		}
		pages[size], left = n, left-int64(n)*size
	}
	m.Zones = kubelet.UniformZones(h.Zones, h.Cores, memory)
	for i := range m.Zones {
		m.Zones[i].HugePages, m.Zones[i].Socket = pages, i*cmp.Or(h.Sockets, h.Zones)/h.Zones
	}
	if h.coherentGPUs > 0 {
		m.Zones = withGPUZones(m.Zones, h.coherentGPUs)
	}
	for i, name := range slices.Sorted(maps.Keys(h.Devices)) {
		counts, err := h.deviceCounts(name)
		if err != nil {
			return m, fmt.Errorf("--devices %s=%s: %w", name, h.Devices[name], err)
		}
		m.Devices = append(m.Devices, kubelet.DevicesPerZone(name, counts...)...)
		if h.DRA {
			m.PCI = append(m.PCI, h.drivers()[i].PCI(counts...)...)
		}
	}
	devices := len(m.Devices)
	if h.DRA {
		m.Devices = nil
	}
	return m, sandbox.CheckSize(h.Zones*h.Cores*h.Threads, devices)
}

func bytesOf(text string, least int64) (int64, error) {
	q, err := quantity.Parse(text)
	if err != nil {
		return 0, err
	}
	if q.CmpInt64(least) < 0 || q.CmpInt64(maxMemory) > 0 {
		return 0, fmt.Errorf("%s is not from %s to %s", text, binary(least), binary(maxMemory))
	}
	// The kernel counts memory in KiB.
	return q.Value() &^ (1<<10 - 1), nil
}

func binary(bytes int64) *resource.Quantity { return resource.NewQuantity(bytes, resource.BinarySI) }

func (h Hardware) deviceCounts(name string) ([]int, error) {
	if !corehelper.IsExtendedResourceName(v1.ResourceName(name)) {
		return nil, fmt.Errorf("want a name with a domain, such as %s", pods.GPU)
	}
	var counts []int
	for text := range strings.SplitSeq(h.Devices[name], ":") {
		n, err := strconv.Atoi(text)
		if err != nil || n < 0 || n > sandbox.MaxDevices {
			return nil, fmt.Errorf("%q is not a number from 0 to %d", text, sandbox.MaxDevices)
		}
		counts = append(counts, n)
	}
	switch len(counts) {
	case h.Zones:
		return counts, nil
	case 1:
		return slices.Repeat(counts, h.Zones), nil
	}
	return nil, fmt.Errorf("want one number, or one for each of the %d zones", h.Zones)
}

func (h Hardware) String() string {
	parts := []string{count(h.Cores*h.Threads, "CPU"), h.Memory}
	for _, name := range slices.Sorted(maps.Keys(h.Devices)) {
		parts = append(parts, h.Devices[name]+" "+name)
	}
	text := fmt.Sprintf("%s of %s and %s", count(h.Zones, "NUMA zone"), strings.Join(parts[:len(parts)-1], ", "), parts[len(parts)-1])
	if h.Sockets > 0 {
		text += ", on " + count(h.Sockets, "socket")
	}
	if h.coherentGPUs > 0 {
		text += fmt.Sprintf(", %d more with no CPUs", h.Zones*h.coherentGPUs*zonesPerGPU)
	}
	return text
}
