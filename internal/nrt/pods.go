package nrt

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// The pods attribute has one record for each reported pod: its UID, then what
// it holds. What follows the word "temporary" may be released at any moment.
//
//	UID static cpus=2-5 memory@0=1Gi example.com/gpu@0-1=2 temporary memory@1=1Gi

const (
	wordStatic    = "static"
	wordTemporary = "temporary"
	fieldCPUs     = "cpus"

	// maxPods is far above what any kubelet runs.
	maxPods = 4096
	// maxHeldCPUs bounds the CPU IDs of all pods together. No two pods share one.
	maxHeldCPUs = maxListLength
)

func (e *encoder) formatPods() string {
	pods := slices.SortedFunc(slices.Values(e.Pods), func(a, b ReportedPod) int { return cmp.Compare(a.UID, b.UID) })
	lines := make([]string, len(pods))
	for i, pod := range pods {
		record := []string{url.PathEscape(string(pod.UID))}
		if pod.Static {
			record = append(record, wordStatic)
		}
		record = append(record, e.allocationFields(&pod.Holds)...)
		if temporary := e.allocationFields(&pod.Temporary); len(temporary) > 0 {
			record = append(append(record, wordTemporary), temporary...)
		}
		lines[i] = strings.Join(record, " ")
	}
	return strings.Join(lines, "\n")
}

func (e *encoder) allocationFields(a *numa.Allocation) []string {
	var memory, devices []string
	for _, b := range a.Memory {
		if !e.excluded(b.Resource) {
			memory = append(memory, b.Resource+"@"+e.formatMask(b.Zones)+"="+formatBytes(b.Size))
		}
	}
	for _, d := range a.Devices {
		if !e.excluded(d.Resource) && d.Count > 0 {
			devices = append(devices, d.Resource+"@"+e.formatMask(d.Zones)+"="+strconv.Itoa(d.Count))
		}
	}
	slices.Sort(memory)
	slices.Sort(devices)

	var cpus []string
	if !a.CPUs.IsEmpty() && !e.excluded(resourceCPU) {
		cpus = []string{fieldCPUs + "=" + a.CPUs.String()}
	}
	return slices.Concat(cpus, memory, devices)
}

// podParser reuses its buffers from one record to the next.
type podParser struct {
	zones            zones
	machine          *numa.Machine
	devicesLost      bool // no device comes back when its pod ends
	heldCPUs         int
	holds, temporary held
}

// held is one part of a record.
type held struct {
	cpus    []int
	memory  []numa.MemoryBlock
	devices []numa.DeviceCount
}

func (h *held) reset() { h.cpus, h.memory, h.devices = h.cpus[:0], h.memory[:0], h.devices[:0] }

func (zs zones) parsePods(value string, m *numa.Machine, devicesLost bool) ([]Pod, error) {
	n := strings.Count(value, "\n") + 1
	if n > maxPods {
		return nil, fmt.Errorf("more than %d pods", maxPods)
	}
	var pods []Pod
	if value != "" {
		pods = make([]Pod, 0, n)
	}
	p := podParser{zones: zs, machine: m, devicesLost: devicesLost}
	for record := range records(value) {
		uid, rest, _ := strings.Cut(record, " ")
		pod, err := p.parse(uid, rest)
		if err != nil {
			return nil, fmt.Errorf("pod %s: %w", quote(uid), err)
		}
		pods = append(pods, pod)
	}
	slices.SortFunc(pods, func(a, b Pod) int { return cmp.Compare(a.UID, b.UID) })
	for i := 1; i < len(pods); i++ {
		if pods[i].UID == pods[i-1].UID {
			return nil, fmt.Errorf("pod %s is listed twice", quote(string(pods[i].UID)))
		}
	}
	return pods, nil
}

func (p *podParser) parse(escapedUID, rest string) (Pod, error) {
	uid, err := url.PathUnescape(escapedUID)
	if err != nil {
		return Pod{}, err
	}
	pod := Pod{UID: types.UID(strings.Clone(uid))}

	p.holds.reset()
	p.temporary.reset()
	into := &p.holds
	for key, value := range fields(rest) {
		switch key {
		case wordStatic:
			pod.Static = true
		case wordTemporary:
			into = &p.temporary
		case fieldCPUs:
			err = p.addCPUs(into, value)
		default:
			err = p.addResource(into, key, value)
		}
		if err != nil {
			return pod, err
		}
	}

	pod.Holding, err = p.machine.NewHolding(p.holds.cpus, p.holds.memory, p.holds.devices)
	if err != nil || into == &p.holds {
		return pod, err
	}
	pod.Temporary, err = p.machine.NewHolding(p.temporary.cpus, p.temporary.memory, p.temporary.devices)
	return pod, err
}

func (p *podParser) addCPUs(h *held, list string) (err error) {
	h.cpus, err = appendIDs(h.cpus[:0], list)
	if err != nil {
		return err
	}
	p.heldCPUs += len(h.cpus)
	if p.heldCPUs > maxHeldCPUs {
		return fmt.Errorf("the pods hold more than %d CPUs", maxHeldCPUs)
	}
	return nil
}

func (p *podParser) addResource(h *held, key, amount string) error {
	name, list, isResource := strings.Cut(key, "@")
	if !isResource {
		return nil // A field of a later release.
	}
	if err := checkName(name); err != nil {
		return err
	}
	mask, err := p.zones.parseMask(list)
	if err != nil {
		return err
	}
	if podinfo.IsMemory(name) {
		size, err := parseBytes(amount)
		h.memory = append(h.memory, numa.MemoryBlock{Resource: name, Zones: mask, Size: size})
		return err
	}
	n, err := parseCount(amount)
	if !p.devicesLost {
		h.devices = append(h.devices, numa.DeviceCount{Resource: name, Zones: mask, Count: n})
	}
	return err
}
