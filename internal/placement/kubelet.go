package placement

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
)

// Reconfigure returns a function that gives a node with an NRT other kubelet
// settings, with its pods where they are. The function returns nil if the
// settings do not suit the node.
func Reconfigure(change func(*numa.Settings)) func(*Node) *Node {
	machines := map[*numa.Machine]*numa.Machine{}
	return func(n *Node) *Node {
		before := n.View.Snapshot.Machine
		if machines[before] == nil {
			spec := before.Spec()
			change(&spec.Settings)
			after, err := numa.NewMachine(spec)
			if err != nil {
				return nil
			}
			machines[before] = after
		}
		state, err := machines[before].NewState(before.Free(n.View.State()))
		if err != nil {
			return nil
		}
		return n.withZones(machines[before], state, nil)
	}
}

// Rejection is a pod that its node's kubelet would not admit again.
type Rejection struct {
	Pod     *v1.Pod
	Verdict *fit.Verdict
}

// Readmit returns the node after its kubelet has restarted as machine m, with no state
// files. Such a kubelet admits its pods again, the oldest first. The node must have an NRT.
func (s *Simulator) Readmit(n *Node, m *numa.Machine) (*Node, []Rejection) {
	pods := slices.Clone(n.Pods)
	slices.SortStableFunc(pods, func(a, b *v1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })

	var admitted []*v1.Pod
	var held []fit.Pod
	var rejections []Rejection
	state := m.Empty()
	for _, pod := range pods {
		// The kubelet knows nothing of the alignment annotation.
		bare := *pod
		bare.Annotations = nil
		if p := s.newPod(&bare); m.Wants(p.Demand()) {
			var admission numa.Verdict
			if !p.admit(m, &state, &admission) {
				rejections = append(rejections, Rejection{pod, n.withZones(m, state.Clone(), nil).View.Check(fit.Question{Signature: p.Signature})})
				continue
			}
			held = append(held, holder(pod, &admission))
		}
		admitted = append(admitted, pod)
	}
	info := n.withZones(m, state, held).NodeInfo
	info.Pods = admitted
	return NewNode(info), rejections
}
