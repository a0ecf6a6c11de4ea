// Package snapshot works out a node's state from what its kubelet and the API server say.
//
// The scheduler's safety rests on one invariant: a snapshot is a state that the kubelet really passed
// through, and covers exactly the pods whose allocation was complete in it. No single source can show
// that. podresources knows which pods are alive, but has no UIDs, hides plain init containers and lists a
// pod before admitting it. The checkpoints have UIDs and init containers, but keep pods that have ended.
// The API server has the specs, which tell a complete allocation from a partial one, but it lags.
//
// Where the sources disagree there is a doubt. Nearly all doubts pass within milliseconds, so Build
// refuses and the caller scans again. Each doubt also has a cautious reading, which Build takes once the
// caller says that the doubt has lasted. So nothing can block publication for ever.
package snapshot

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/k8stopologyawareschedwg/podfingerprint"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/numa"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/kubeletconfig"
	"github.com/numafit/numafit/internal/updater/sysfs"
)

// ErrUnsettled means that the sources disagree, and that a later scan will do better.
var ErrUnsettled = errors.New("the sources disagree")

// Input is one reading of every source. Pods must have been read before List, so that a pod's statuses
// prove its admission at the time of List, and the checkpoints must have been the same before and after.
type Input struct {
	Topology    *sysfs.Topology
	Kubelet     nrt.Kubelet
	List        *api.ListPodResourcesResponse
	Allocatable *api.AllocatableResourcesResponse
	Checkpoints checkpoint.State
	// SeenDevices are devices that were healthy earlier. No source shows one that is unhealthy and free.
	SeenDevices []checkpoint.Device

	// Pods are the node's pods in the API server.
	Pods []*Pod
	// CountsOnly says that there is no API server to ask. The report then covers no pod by UID.
	CountsOnly bool
	// Namespace, if set, leaves the pods of all other namespaces out of the account.
	Namespace string

	// Overdue reports whether a doubt, named by a text that stays the same from scan to scan, has lasted
	// for the given time. If it is nil, none has.
	Overdue func(doubt string, patience time.Duration) bool
}

// Build returns the node's report, or ErrUnsettled. It changes nothing in the input.
func Build(in *Input) (*nrt.Report, error) {
	b := &builder{Input: in, zoneIndex: make(map[int]int, len(in.Topology.Zones))}
	b.fingerprint = podfingerprint.NewFingerprint(len(in.List.GetPodResources()))
	b.report = &nrt.Report{Kubelet: in.Kubelet, CountsOnly: in.CountsOnly}
	for i, z := range in.Topology.Zones {
		b.zoneIndex[z.KubeletID] = i
		b.report.Zones = append(b.report.Zones, numa.Zone{ID: z.ID, Distances: z.Distances})
		b.report.MemoryCapacity = append(b.report.MemoryCapacity, z.Memory)
	}
	b.report.Free.Zones = make([]numa.ZoneFree, len(in.Topology.Zones))
	b.settlePolicies()
	b.healthy = devicesOf(in.Allocatable.GetDevices())
	b.ledger = ledgerOf(in.Checkpoints)

	b.takeCensus()
	b.countCPUs()
	b.countMemory()
	b.countDevices()
	if len(b.doubts) > 0 {
		return nil, fmt.Errorf("%w: %s", ErrUnsettled, strings.Join(b.doubts[:min(len(b.doubts), 3)], "; "))
	}
	for _, t := range b.tenants {
		if t.pod != nil && (t.pod.aligned() || !t.holdings.empty()) {
			b.report.Pods = append(b.report.Pods, t.reported)
		}
	}
	b.report.Fingerprint = b.fingerprint.Sign()
	return b.report, nil
}

type builder struct {
	*Input
	zoneIndex map[int]int
	healthy   []checkpoint.Device
	// ledger is what the checkpoints record, for pods dead or alive.
	ledger map[types.UID]holdings

	// tenants are the pods whose resources are taken in the report.
	tenants []*tenant
	// admitting are the holdings of a pod that is partly allocated, which are free in the report.
	admitting []holdings
	// arriving are the listings of pods that may be in admission under a UID that we do not know.
	arriving    []holdings
	fingerprint *podfingerprint.Fingerprint
	doubts      []string
	report      *nrt.Report
}

// tenant is a pod whose resources are taken.
type tenant struct {
	holdings holdings
	// entry is the UID under which the checkpoints have the same holdings, or empty.
	entry types.UID
	// pod is nil if nothing proves whose the holdings are. The pod is then not covered.
	pod      *Pod
	reported nrt.ReportedPod
}

// doubt makes Build fail unless the doubt has lasted. The caller goes on with the cautious reading either
// way, so that all of a scan's doubts age together.
func (b *builder) doubt(patience time.Duration, format string, args ...any) {
	b.doubtIf(true, patience, format, args...)
}

// doubtIf is doubt for one that blocks the report only if it matters. Otherwise it just has the caller scan
// again, since no event may come when it passes.
func (b *builder) doubtIf(matters bool, patience time.Duration, format string, args ...any) (lasted bool) {
	text := fmt.Sprintf(format, args...)
	lasted = b.overdue(text, patience)
	if matters && !lasted {
		b.doubts = append(b.doubts, text)
	}
	return lasted
}

func (in *Input) overdue(doubt string, patience time.Duration) bool {
	return in.Overdue != nil && in.Overdue(doubt, patience)
}

// settlePolicies believes what the managers do over what the configuration says: a kubelet's flags
// override its file, and an edit to the file does nothing until it restarts.
func (b *builder) settlePolicies() {
	var cpu, memory string
	if c := b.Checkpoints.CPU; c != nil {
		cpu = c.Policy
	}
	if m := b.Checkpoints.Memory; m != nil {
		memory = m.Policy
	}
	k := &b.report.Kubelet
	k.CPUPolicy = b.policy("CPU", k.CPUPolicy, cpu, kubeletconfig.CPUStatic, kubeletconfig.CPUNone, len(b.Allocatable.GetCpuIds()) > 0)
	k.MemoryPolicy = b.policy("memory", k.MemoryPolicy, memory, kubeletconfig.MemoryStatic, kubeletconfig.MemoryNone, len(b.Allocatable.GetMemory()) > 0)
}

func (b *builder) policy(manager, configured, recorded, static, none string, allocates bool) string {
	switch {
	case configured != static && configured != none && configured != "":
		return configured
	case allocates:
		return static
	case configured != static || recorded == none:
		return none
	}
	// A kubelet serves podresources before its managers have started.
	b.doubt(startPatience, "the %s manager is configured as %s and has nothing allocatable", manager, static)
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
	for _, t := range b.tenants {
		var held []int
		for _, s := range t.holdings {
			for _, id := range s.cpus.UnsortedList() {
				if free[id] {
					held, free[id] = append(held, id), false
				}
			}
		}
		t.reported.Holds.CPUs = cpuset.New(held...)
	}
	var left []int
	for _, id := range usable {
		if free[id] {
			left = append(left, id)
		}
	}
	b.report.Free.CPUs = cpuset.New(left...)
}
