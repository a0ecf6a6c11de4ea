// Package report works out a node's state from what its kubelet and the API server say.
//
// The scheduler's safety rests on one invariant: a report is a state that the kubelet really passed
// through, and names exactly the pods whose allocation was complete in it. No single source can show
// that. podresources knows which pods are alive, but has no UIDs, hides plain init containers and lists a
// pod before admitting it. The checkpoints have UIDs and init containers, but keep pods that have ended.
// The API server has the specs, which tell a complete allocation from a partial one, but it lags.
//
// Where the sources disagree there is a Conflict. Nearly all pass within milliseconds, so Build postpones
// the report and the caller scans again. Once a conflict has outlasted its grace period, Build
// resolves it cautiously instead, so nothing can block publication for ever.
package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k8stopologyawareschedwg/podfingerprint"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/kubeletconfig"
	"github.com/numafit/numafit/internal/updater/sysfs"
)

// ErrConflict means that the sources disagree, and that a later scan will do better.
var ErrConflict = errors.New("the sources disagree")

// Input is one reading of every source. Pods must have been read before List, so that a pod's statuses
// prove its admission at the time of List, and the checkpoints must have been the same before and after.
type Input struct {
	// Now is when the reading began.
	Now         time.Time
	Topology    *sysfs.Topology
	Kubelet     nrt.Kubelet
	List        *api.ListPodResourcesResponse
	Allocatable *api.AllocatableResourcesResponse
	Checkpoints checkpoint.State
	// Derived says that List is not the kubelet's reply, but the ListGuard's.
	Derived bool
	// SeenDevices have been healthy at some time. No source shows a device that is unhealthy and free.
	SeenDevices []checkpoint.Device
	// UnlistedDevices are healthy, and missing from Allocatable because their topology has no zone in it.
	UnlistedDevices []checkpoint.Device

	// Node is the Node's status, or nil if it is not known.
	Node *v1.NodeStatus
	// Pods are the node's pods in the API server.
	Pods []*Pod
	// CountsOnly says that there is no API server to ask. The report then names no pod.
	CountsOnly bool
	// Namespace, if set, leaves the pods of all other namespaces out of the account.
	Namespace string
	// Restarting says that a pod bound now may be in a restarted kubelet's first batch: see restart.go.
	Restarting bool

	// Overdue reports whether a conflict has outlasted its grace period. If it is nil, none has.
	Overdue func(Conflict) bool
}

// HealthyDevices returns the number of healthy devices.
func (in *Input) HealthyDevices() int {
	return len(devicesOf(in.Allocatable.GetDevices())) + len(in.UnlistedDevices)
}

// NeedsNode reports whether Build has a use for Node: to tell unhealthy devices from withdrawn ones, or to
// learn the kubelet's version where that decides what a pod gets, or whether an ended pod is in the fingerprint.
func (in *Input) NeedsNode() bool {
	return len(in.SeenDevices) > in.HealthyDevices() || slices.ContainsFunc(in.Pods, (*Pod).dependsOnVersion) ||
		len(in.SeenDevices) > 0 && slices.ContainsFunc(in.Pods, (*Pod).Ended)
}

// Build returns the node's report, or ErrConflict. It changes nothing in the input.
func Build(in *Input) (*nrt.Report, error) {
	b := newBuilder(in)
	restarting := in.Restarting && !in.CountsOnly && in.Namespace == ""
	b.matchPods()
	if restarting {
		b.holdEndedPods()
	}
	b.countCPUs()
	b.countMemory()
	b.countDevices()
	if len(b.blocking) > 0 {
		return nil, fmt.Errorf("%w: %s", ErrConflict, strings.Join(b.blocking[:min(len(b.blocking), 3)], "; "))
	}
	for _, h := range b.holders {
		if h.pod != nil && (h.pod.pinned || !h.holdings.empty()) {
			b.report.Pods = append(b.report.Pods, h.reported)
		}
	}
	if restarting {
		b.markRestart()
	}
	if in.Derived && b.listsEndedPods {
		for _, pod := range in.Pods {
			if pod.ended {
				b.addToFingerprint(pod.name)
			}
		}
	}
	b.report.Fingerprint = b.fingerprint.Sign()
	return b.report, nil
}

type builder struct {
	*Input
	zoneIndex map[int]int
	// features are the rules that depend on the kubelet's version.
	features numa.Features
	// listsEndedPods says that the kubelet keeps an ended pod in podresources until it is deleted.
	listsEndedPods bool
	healthy        []checkpoint.Device
	// entries is what the checkpoints record, for pods that are alive or have ended.
	entries map[types.UID]holdings

	// holders are the pods whose resources are taken in the report.
	holders []*holder
	// admitting are the holdings of a pod that is partly allocated, which are free in the report.
	admitting []holdings
	// arriving are the listings of pods that may be in admission under a UID that we do not know.
	arriving    []holdings
	fingerprint *podfingerprint.Fingerprint
	// blocking describes the conflicts that prevent a report.
	blocking []string
	report   *nrt.Report
}

func newBuilder(in *Input) *builder {
	b := &builder{
		Input:       in,
		zoneIndex:   make(map[int]int, len(in.Topology.Zones)),
		healthy:     devicesOf(in.Allocatable.GetDevices()),
		entries:     entriesOf(in.Checkpoints),
		fingerprint: podfingerprint.NewFingerprint(len(in.List.GetPodResources())),
		report:      &nrt.Report{Kubelet: in.Kubelet, CountsOnly: in.CountsOnly},
	}
	for i, z := range in.Topology.Zones {
		b.zoneIndex[z.KubeletID] = i
		b.report.Zones = append(b.report.Zones, numa.Zone{ID: z.ID, Distances: z.Distances})
		b.report.MemoryCapacity = append(b.report.MemoryCapacity, z.Memory)
	}
	b.report.Free.Zones = make([]numa.ZoneFree, len(in.Topology.Zones))
	version := ""
	if in.Node != nil {
		version = in.Node.NodeInfo.KubeletVersion
	}
	settings := in.Kubelet.SettingsFor(version)
	b.features, b.listsEndedPods = settings.Features, settings.Version.Rules().Minor < 34
	// A kubelet that has no pods yet may not have started its device manager, so the checkpoint may be its predecessor's.
	if !in.Restarting {
		b.healthy = append(b.healthy, in.UnlistedDevices...)
	}
	b.findPolicies()
	return b
}

// holder is a pod whose resources are taken.
type holder struct {
	holdings holdings
	// entry is the UID under which the checkpoints have the same holdings, or empty.
	entry types.UID
	// pod is nil if nothing proves whose the holdings are. The pod is then not reported.
	pod *Pod
	// ended marks a pod that has ended, and whose resources a restarted kubelet would still count.
	ended    bool
	reported nrt.ReportedPod
}

// postpone makes Build fail unless the conflict is overdue. The caller goes on with the cautious reading either
// way, so that the timers of all of a scan's conflicts run together.
func (b *builder) postpone(c Conflict) { b.postponeIf(true, c) }

// postponeIf is postpone for a conflict that prevents a report only if it matters. One that does not matter is
// still timed, which has the caller scan again: no event may come when it passes.
func (b *builder) postponeIf(matters bool, c Conflict) (overdue bool) {
	overdue = b.overdue(c)
	if matters && !overdue {
		b.blocking = append(b.blocking, c.String())
	}
	return overdue
}

func (in *Input) overdue(c Conflict) bool { return in.Overdue != nil && in.Overdue(c) }

// findPolicies trusts the managers' behaviour over the configuration: a kubelet's flags
// override its file, and an edit to the file does nothing until it restarts.
func (b *builder) findPolicies() {
	var cpu, memory string
	if c := b.Checkpoints.CPU; c != nil {
		cpu = c.Policy
	}
	if m := b.Checkpoints.Memory; m != nil {
		memory = m.Policy
	}
	k := &b.report.Kubelet
	k.CPUPolicy = b.policy(cpuManagerNotStarted, k.CPUPolicy, cpu, kubeletconfig.CPUStatic, kubeletconfig.CPUNone, len(b.Allocatable.GetCpuIds()) > 0)
	k.MemoryPolicy = b.policy(memoryManagerNotStarted, k.MemoryPolicy, memory, kubeletconfig.MemoryStatic, kubeletconfig.MemoryNone, len(b.Allocatable.GetMemory()) > 0)
}

func (b *builder) policy(notStarted conflictKind, configured, recorded, static, none string, allocates bool) string {
	switch {
	case configured != static && configured != none && configured != "":
		return configured
	case allocates:
		return static
	case configured != static || recorded == none:
		return none
	}
	// A kubelet serves podresources before its managers have started.
	b.postpone(Conflict{kind: notStarted})
	if recorded == static {
		return static
	}
	return none
}

// mask turns zone IDs into a mask of indexes. Like the kubelet, it ignores zones that do not exist.
func (b *builder) mask(ids []int) numa.Mask {
	var mask numa.Mask
	for _, id := range ids {
		if i, ok := b.zoneIndex[id]; ok {
			mask |= 1 << i
		}
	}
	return mask
}

func (b *builder) countCPUs() {
	allocatable := cpusOf(b.Allocatable.GetCpuIds())
	b.report.CPUs = make([]numa.CPU, len(b.Topology.CPUs))
	var usable []int
	for i, cpu := range b.Topology.CPUs {
		if allocatable.Contains(cpu.ID) {
			usable = append(usable, cpu.ID)
		} else {
			cpu.Reserved = b.report.Kubelet.CPUPolicy == kubeletconfig.CPUStatic
		}
		b.report.CPUs[i] = cpu
	}

	// Each CPU goes to one holder only, so that no release can free it twice.
	free := make(map[int]bool, len(usable))
	for _, id := range usable {
		free[id] = true
	}
	for _, h := range b.holders {
		var held []int
		for _, s := range h.holdings {
			for _, id := range s.cpus.UnsortedList() {
				if free[id] {
					held, free[id] = append(held, id), false
				}
			}
		}
		h.reported.Holds.CPUs = cpuset.New(held...)
	}
	var left []int
	for _, id := range usable {
		if free[id] {
			left = append(left, id)
		}
	}
	b.report.Free.CPUs = cpuset.New(left...)
}
