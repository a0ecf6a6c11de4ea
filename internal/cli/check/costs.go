package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/numafit/numafit/internal/cli/term"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
)

// This file finds the kubelet settings that cost the most, given the pods that run or wait.

// user is the pods of one workload that ask the same of a node.
type user struct {
	workload string
	demand   *numa.Demand
	// pools has the keys of those that run such a pod.
	pools sets.Set[string]
	// waiter is one that has no node, if any.
	waiter *v1.Pod
}

// pool is like nodes, with the pinned workloads that run there or wait and may go there.
type pool struct {
	machine *numa.Machine
	nodes   []*placement.Node
	users   []*user
}

// cost is what a setting costs on some nodes.
type cost struct {
	items     []Item
	workloads []string
}

func (c *cost) add(nodes []*placement.Node, detail string, config []string, users []*user) {
	for _, n := range nodes {
		c.items = append(c.items, Item{Name: n.Name, Detail: detail, Config: strings.Join(config, "\n")})
	}
	for _, u := range users {
		c.workloads = append(c.workloads, u.workload)
	}
}

func (k *checker) checkCosts() {
	var managers, daemons, devices, inits cost
	for _, p := range k.pools() {
		if p.machine.NumZones() > 1 {
			p.managersOff(&managers)
			p.daemonSetMemory(&daemons)
			p.unalignableDevices(&devices)
			p.smallInitContainers(&inits)
		}
	}
	report := func(check string, c cost, message, fix string) {
		k.add(Finding{Check: check, Message: message, Fix: fix, Items: c.items, Workloads: sets.List(sets.New(c.workloads...))})
	}
	report("managers_off", managers, "Nodes with a strict topology policy and a manager that is off",
		"The policy aligns only what a manager pins. Drain the node, delete cpu_manager_state and memory_manager_state in the kubelet's folder, and restart the kubelet with those lines.")
	report("daemonset_memory", daemons, "Nodes where a Guaranteed DaemonSet's memory keeps out every pod that spans zones",
		"Make the DaemonSet Burstable, with a request below its limit. Or drain the node, delete memory_manager_state and use that line, which unpins all memory.")
	report("unalignable_devices", devices, "Nodes with devices that pods cannot be aligned with",
		"If the plugin names the wrong zone, correct it or the firmware's NUMA setting. Otherwise drain the node and use that line, so that such pods run split.")
	report("init_containers", inits, "Nodes where a small pinned init container chooses the zone for its whole pod",
		"The pod is rejected or split if the rest does not fit that zone, which leaves much of a node unused. "+
			"Drain the node and use that line, or give the init container a fraction of a CPU less, such as 999m.")
}

func (k *checker) pools() []*pool {
	var pools []*pool
	byKey, keyOf := map[string]*pool{}, map[string]string{}
	for _, n := range k.sim.Nodes {
		if n.View.Snapshot == nil {
			continue
		}
		key := n.PoolKey()
		if byKey[key] == nil {
			byKey[key] = &pool{machine: n.View.Snapshot.Machine}
			pools = append(pools, byKey[key])
		}
		byKey[key].nodes, keyOf[n.Name] = append(byKey[key].nodes, n), key
	}

	users := map[string]*user{}
	for _, pod := range k.Pods {
		if !podinfo.Pinned(pod) || podinfo.Terminal(pod) || podinfo.Placeholder(pod) {
			continue
		}
		u := &user{workload: workloadOf(pod), demand: numa.Compile(pod), pools: sets.New[string]()}
		key := u.workload + u.demand.Key()
		u = cmp.Or(users[key], u)
		users[key] = u
		if pod.Spec.NodeName == "" {
			u.waiter = pod
		} else {
			u.pools.Insert(keyOf[pod.Spec.NodeName])
		}
	}
	// Only selectors and taints matter here, and the stock plugins would take long to prepare for each workload.
	var plain placement.Simulator
	for _, u := range users {
		var waiter *placement.Pod
		if u.waiter != nil {
			waiter = plain.NewPod(u.waiter)
		}
		for key, p := range byKey {
			if u.pools.Has(key) || waiter != nil && slices.ContainsFunc(p.nodes, func(n *placement.Node) bool { return waiter.Barred(n).Reason == "" }) {
				p.users = append(p.users, u)
			}
		}
	}
	return pools
}

func (p *pool) usersWith(test func(*numa.Demand) bool) []*user {
	return slices.DeleteFunc(slices.Clone(p.users), func(u *user) bool { return !test(u.demand) })
}

func asksFor(d *numa.Demand, test func(numa.Resource) bool) bool {
	return slices.ContainsFunc(d.Resources, test)
}

func isCPU(r numa.Resource) bool { return r.Kind == numa.KindCPU }

// managersOff leaves a manager alone that no pod misses, unless the policy then has nothing at all to align.
// Memory is missed only by pods with hugepages: for the rest the kernel prefers the zone of their CPUs.
func (p *pool) managersOff(c *cost) {
	s := p.machine.Settings()
	if !s.Policy.Strict() {
		return
	}
	withCPUs := p.usersWith(func(d *numa.Demand) bool { return !s.StaticCPU && asksFor(d, isCPU) })
	withPages := p.usersWith(func(d *numa.Demand) bool {
		return !s.StaticMemory && asksFor(d, func(r numa.Resource) bool { return strings.HasPrefix(r.Name, v1.ResourceHugePagesPrefix) })
	})
	cpus, memory := len(withCPUs) > 0 || !s.StaticCPU && p.machine.NumResources() == 0, len(withPages) > 0
	for _, n := range p.nodes {
		var off, config []string
		if cpus {
			off, config = append(off, "the CPU manager"), append(config, "cpuManagerPolicy: static")
			if withheld(n, v1.ResourceCPU).IsZero() {
				config = append(config, `reservedSystemCPUs: "0"`)
			}
		}
		if memory {
			off, config = append(off, "the memory manager"), append(config, "memoryManagerPolicy: Static")
			if reserved := withheld(n, v1.ResourceMemory); !reserved.IsZero() {
				config = append(config, fmt.Sprintf("reservedMemory: [{numaNode: %d, limits: {memory: %s}}]", p.machine.ZoneID(0), reserved))
			} else {
				config = append(config, "# and reservedMemory, which must add up to kubeReserved, systemReserved and evictionHard's memory")
			}
		}
		if len(off) > 0 {
			c.add([]*placement.Node{n}, fmt.Sprintf("%s without %s", s.Policy, strings.Join(off, " or ")), config, nil)
		}
	}
	c.add(nil, "", nil, slices.Concat(withCPUs, withPages))
}

// withheld returns how much the kubelet reserves. For memory, reservedMemory must add up to exactly that.
func withheld(n *placement.Node, name v1.ResourceName) *resource.Quantity {
	if n.Object == nil || n.Object.Status.Capacity.Name(name, "").IsZero() {
		return &resource.Quantity{}
	}
	status := &n.Object.Status
	amount := status.Capacity[name].DeepCopy()
	amount.Sub(status.Allocatable[name])
	for other, pages := range status.Capacity {
		if name == v1.ResourceMemory && strings.HasPrefix(string(other), v1.ResourceHugePagesPrefix) {
			amount.Sub(pages)
		}
	}
	return &amount
}

// daemonSetMemory finds the nodes that would refuse a wide pod when idle, and take it if what stays there were not pinned.
func (p *pool) daemonSetMemory(c *cost) {
	memory := p.machine.ResourceIndex(string(v1.ResourceMemory))
	if memory < 0 {
		return
	}
	// A pod is wide if the machine admits it only with a memory group of several zones.
	var verdict numa.Verdict
	wide := map[string][]*user{}
	for _, u := range p.users {
		if key := u.demand.Key(); wide[key] == nil {
			p.machine.Admit(p.machine.Idle(), u.demand, &verdict)
			if !verdict.Admitted() || !slices.ContainsFunc(verdict.Outcomes[0].Containers, func(at numa.Placement) bool { return at.Memory.Count() > 1 }) {
				continue
			}
		}
		wide[u.demand.Key()] = append(wide[u.demand.Key()], u)
	}
	for _, n := range p.nodes {
		if len(wide) == 0 || !n.View.Snapshot.Exact {
			continue
		}
		idle, blockers, blocked := n.Idle(placement.BelongsToNode), sets.New[string](), []*user{}
		for _, users := range wide {
			admits := func(unpinned []*v1.Pod) bool {
				view := idle.Unpinning(unpinned).View
				view.Snapshot.Machine.Admit(view.State(), users[0].demand, &verdict)
				return verdict.Admitted()
			}
			if admits(nil) || verdict.Refusal.Rule != numa.RuleMemoryGroup && verdict.Refusal.Rule != numa.RuleMemoryConflict {
				continue
			}
			for _, pod := range placement.Needed(idle.Pods, admits) {
				blockers, blocked = blockers.Insert(workloadOf(pod)), append(blocked, users...)
			}
		}
		if len(blocked) > 0 {
			c.add([]*placement.Node{n}, "held by "+term.Enumerate(sets.List(blockers)), []string{"memoryManagerPolicy: None"}, blocked)
		}
	}
}

// unalignableDevices finds the devices that a strict policy never gives to a pod, or to one with pinned CPUs,
// and the kinds that pods want together although no zone has both.
func (p *pool) unalignableDevices(c *cost) {
	m, spec := p.machine, p.machine.Spec()
	if !spec.Settings.Policy.Strict() {
		return
	}
	var withCPUs numa.Mask
	for z, zone := range spec.Zones {
		if zone.CPUAllocatable > 0 || !spec.Settings.StaticCPU {
			withCPUs |= numa.MaskOf(z)
		}
	}
	details, zones := sets.New[string](), map[string]numa.Mask{}
	var users []*user
	for _, d := range spec.Devices {
		zones[d.Resource] |= d.Zones
		wants := func(r numa.Resource) bool { return r.Name == d.Resource }
		switch {
		case d.Capacity == 0:
		case d.Topology == numa.UnknownZone:
			details.Insert(d.Resource + " is in a zone that the machine lacks")
			users = append(users, p.usersWith(func(d *numa.Demand) bool { return asksFor(d, wants) })...)
		case d.Zones != 0 && d.Zones&withCPUs == 0:
			details.Insert(d.Resource + " is in a zone with no CPUs to pin")
			users = append(users, p.usersWith(func(d *numa.Demand) bool { return asksFor(d, wants) && asksFor(d, isCPU) })...)
		}
	}
	var verdict numa.Verdict
	for _, u := range p.users {
		common, names := ^numa.Mask(0), []string{}
		for _, name := range slices.Sorted(maps.Keys(zones)) {
			if zones[name] != 0 && asksFor(u.demand, func(r numa.Resource) bool { return r.Name == name }) {
				common, names = common&zones[name], append(names, name)
			}
		}
		if common != 0 {
			continue
		}
		if m.Admit(m.Idle(), u.demand, &verdict); !verdict.Admitted() {
			details.Insert("no zone has all of " + term.Enumerate(names))
			users = append(users, u)
		}
	}
	if len(details) > 0 {
		c.add(p.nodes, strings.Join(sets.List(details), "; "), []string{"topologyManagerPolicy: best-effort"}, users)
	}
}

// smallInitContainers finds the pods with a pinned init container of fewer CPUs than some later container.
// The kubelet picks its zone for those few, and later containers must reuse them.
func (p *pool) smallInitContainers(c *cost) {
	s := p.machine.Settings()
	if s.Scope != numa.ScopeContainer || s.Policy == numa.PolicyNone {
		return
	}
	users := p.usersWith(func(d *numa.Demand) bool {
		cpus := slices.IndexFunc(d.Resources, isCPU)
		if cpus < 0 || p.machine.ResourceFor(d, cpus) < 0 {
			return false
		}
		var first int64
		for i, container := range d.Containers {
			amount := d.Amount(i, cpus)
			if first > 0 && amount > first {
				return true
			}
			if container.Kind == numa.InitContainer {
				first = cmp.Or(first, amount)
			}
		}
		return false
	})
	if len(users) > 0 {
		c.add(p.nodes, fmt.Sprintf("container scope, %d zones", p.machine.NumZones()), []string{"topologyManagerScope: pod"}, users)
	}
}
