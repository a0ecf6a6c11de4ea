package main

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/report"
	"github.com/numafit/numafit/internal/updater/sysfs"
)

// kind is a machine with a kubelet configuration.
type kind struct {
	capacity, allocatable v1.ResourceList
	// idle is what the updater reports of the machine with no pod on it.
	idle    *nrt.Report
	machine *numa.Machine
}

// newKind has the updater's logic read the kubelet's real managers.
func newKind(ctx context.Context, machine kubelet.Machine, config kubelet.Config) (_ *kind, err error) {
	managers, err := kubelet.New(machine, config)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, managers.Close()) }()

	in := &report.Input{Kubelet: nrt.Kubelet{
		TopologyPolicy: config.TopologyPolicy, TopologyScope: config.TopologyScope, CPUPolicy: config.CPUPolicy, MemoryPolicy: managers.Config().MemoryPolicy,
	}}
	if in.Topology, err = sysfs.ReadFS(machine.Sysfs()); err != nil {
		return nil, err
	}
	reader := report.Reader{PodResources: managers.PodResources(), Checkpoints: checkpoint.Store{Dir: managers.StateDir()}}
	if err := reader.Read(ctx, in); err != nil {
		return nil, err
	}
	k := &kind{}
	k.capacity, k.allocatable = managers.Totals()
	if k.idle, err = report.Build(in); err != nil {
		return nil, err
	}
	topology, err := nrt.Encode("idle", k.idle)
	if err != nil {
		return nil, err
	}
	snapshot, err := new(nrt.Decoder).Decode(topology)
	if err != nil {
		return nil, err
	}
	k.machine = snapshot.Machine
	return k, nil
}

// node has numafit's model in place of a kubelet, since 5,000 kubelets would cost
// far more than the scheduler.
type node struct {
	*kind
	name  string
	state numa.State
	// pinned has the admitted pods that hold something, the oldest first.
	pinned []*pod
}

// pod is a pod of the cluster. Its node is nil until it is bound.
type pod struct {
	*v1.Pod
	shape   *shape
	node    *node
	holding numa.Holding
	// static is set for a pod that has no object in the API server.
	static bool
}

// admit tells whether the kubelet takes a pod.
func (n *node) admit(p *pod, verdict *numa.Verdict) bool {
	if p.shape.demand == nil {
		return true
	}
	if n.machine.Admit(&n.state, p.shape.demand, verdict); !verdict.Admitted() {
		return false
	}
	outcome := &verdict.Outcomes[0]
	n.state.CopyFrom(&outcome.State)
	n.machine.Release(&n.state, &outcome.Temporary)
	p.holding, n.pinned = outcome.Holding.Clone(), append(n.pinned, p)
	return true
}

// release tells whether the pod held anything.
func (n *node) release(p *pod) bool {
	i := slices.Index(n.pinned, p)
	if i >= 0 {
		n.machine.Release(&n.state, &p.holding)
		n.pinned = slices.Delete(n.pinned, i, i+1)
	}
	return i >= 0
}

func (n *node) report() *nrt.Report {
	r := *n.idle
	r.Free = n.machine.Free(&n.state)
	for _, p := range n.pinned {
		r.Pods = append(r.Pods, nrt.ReportedPod{UID: p.UID, Static: p.static, Holds: n.machine.Allocation(&p.holding)})
	}
	return &r
}
