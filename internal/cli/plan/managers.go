package plan

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/placement"
)

// An NRT does not say what a manager that is off would hand out. This file works
// that out from the Node, and says what it had to suppose.
const (
	supposedReserved = "The CPU manager is taken to reserve as many CPUs as the Node withholds, and at least one, picked as the kubelet picks them. To name them, add --kubelet reservedSystemCPUs=LIST"
	supposedNoSMT    = "The NodeResourceTopology has only counts, so each CPU is taken to be a whole core"
	supposedMemory   = "The zones' memory is not known while the memory manager is off. The Node's memory and hugepages are taken to be spread evenly, with what is reserved in the first zone"
)

var errNoTotals = errors.New("turning a manager on needs the Node's capacity, which was not read")

// draft is a node's machine while its settings are changed.
type draft struct {
	node     *placement.Node
	spec     numa.Spec
	supposed []string
}

func (d *draft) status() (*v1.NodeStatus, error) {
	if d.node.Object == nil || d.node.Object.Status.Capacity.Cpu().IsZero() {
		return nil, errNoTotals
	}
	return &d.node.Object.Status, nil
}

// addCPUs gives the machine the CPUs that its NRT lists, with none reserved.
func (d *draft) addCPUs() error {
	cpus, exact := d.node.View.Snapshot.UnmanagedCPUs()
	if len(cpus) == 0 {
		return errors.New("its NodeResourceTopology lists no CPUs")
	}
	d.spec.CPUs = cpus
	if !exact {
		d.supposed = append(d.supposed, supposedNoSMT)
	}
	return nil
}

// pickReserved follows NewStaticPolicy, which takes the reserved CPUs from the idle
// machine as it would take a container's.
func (d *draft) pickReserved() (cpuset.CPUSet, error) {
	status, err := d.status()
	if err != nil {
		return cpuset.New(), err
	}
	withheld := status.Capacity.Cpu().DeepCopy()
	withheld.Sub(*status.Allocatable.Cpu())
	limits := v1.ResourceList{v1.ResourceCPU: *resource.NewQuantity(max(withheld.Value(), 1), resource.DecimalSI), v1.ResourceMemory: resource.MustParse("1")}
	pod := &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Resources: v1.ResourceRequirements{Requests: limits, Limits: limits}}}}}

	spec := d.spec
	spec.Settings.Policy, spec.Settings.FullPCPUsOnly, spec.Settings.StaticMemory = numa.PolicyNone, false, false
	m, err := numa.NewMachine(spec)
	if err != nil {
		return cpuset.New(), err
	}
	var admission numa.Verdict
	m.Admit(m.Idle(), numa.Compile(pod), &admission)
	if !admission.Admitted() || len(admission.Outcomes) == 0 {
		return cpuset.New(), errors.New("the Node withholds more CPUs than its NodeResourceTopology lists")
	}
	d.supposed = append(d.supposed, supposedReserved)
	return m.Allocation(&admission.Outcomes[0].Holding).CPUs, nil
}

func (d *draft) reserve(reserved cpuset.CPUSet) error {
	if len(d.spec.CPUs) == 0 {
		return errors.New("reservedSystemCPUs needs the CPUs' IDs, and its NodeResourceTopology has only counts")
	}
	found := 0
	for i := range d.spec.CPUs {
		d.spec.CPUs[i].Reserved = reserved.Contains(d.spec.CPUs[i].ID)
		if d.spec.CPUs[i].Reserved {
			found++
		}
	}
	if found < reserved.Size() {
		return fmt.Errorf("it lacks some of the CPUs %s", reserved)
	}
	return nil
}

// withhold sets the Node's allocatable CPUs to all but the reserved ones, since
// reservedSystemCPUs overrides the kubelet's other reservations of CPU.
func (d *draft) withhold(cpus int) {
	if _, err := d.status(); err != nil || len(d.node.Object.Status.Allocatable) == 0 {
		return
	}
	info := d.node.NodeInfo
	info.Object = info.Object.DeepCopy()
	info.Object.Status.Allocatable[v1.ResourceCPU] = *resource.NewQuantity(int64(len(d.spec.CPUs)-cpus), resource.DecimalSI)
	d.node = placement.NewNode(info)
}

// addMemory spreads the Node's memory over the zones. No hugepage is split.
func (d *draft) addMemory() error {
	status, err := d.status()
	if err != nil {
		return err
	}
	zones := int64(len(d.spec.Zones))
	share := func(total, unit int64, zone int) int64 {
		return (total/unit + zones - 1 - int64(zone)) / zones * unit
	}
	left := status.Allocatable.Memory().Value()
	for z := range slices.Backward(d.spec.Zones) {
		memory, plain := map[string]int64{}, share(status.Capacity.Memory().Value(), 1, z)
		for name, total := range status.Allocatable {
			if size, err := v1helper.HugePageSizeFromResourceName(name); err == nil && size.Value() > 0 {
				memory[string(name)] = share(total.Value(), size.Value(), z)
				plain -= memory[string(name)]
			}
		}
		memory[string(v1.ResourceMemory)] = max(min(plain, left), 0)
		d.spec.Zones[z].Memory = memory
		left -= memory[string(v1.ResourceMemory)]
	}
	d.supposed = append(d.supposed, supposedMemory)
	return nil
}
