package differential

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/test/differential/gen"
)

// TestCautiousVerdictsAreSafe turns on distribute-cpus-across-cores, which the model
// does not follow, and chains its predictions as the cache does for assumed
// pods. Whatever it admits, the kubelet must admit.
func TestCautiousVerdictsAreSafe(t *testing.T) {
	admitted, unmodelled := 0, 0
	check(t, 60, 3000, func(t *rapid.T) {
		node := withAlphaOption(t, gen.Nodes().Draw(t, "node"))
		tw := newTwin(t, node.Machine, node.Config)
		states := []numa.State{tw.seen.State}
		for i := range 12 {
			pod := node.Pods(fmt.Sprint("pod", i)).Draw(t, "admit").Pod
			next, refusal := admitInAll(tw.seen.Machine, states, numa.Compile(pod))
			if refusal.Rule == numa.RuleUnmodelled {
				unmodelled++
			}
			if refusal.Rule == numa.RuleNone {
				if result := tw.Admit(pod); !result.Admit {
					t.Fatalf("the model admits a pod that the kubelet rejects: %s", result.Message)
				}
				admitted++
				states = next
			}
			if len(states) == 0 || len(states) > 64 || draw(t, "publish", 3) == 0 {
				tw.look()
				states = []numa.State{tw.seen.State}
			}
		}
	})
	if !replaying && (unmodelled == 0 || admitted < unmodelled) {
		t.Errorf("%d pods admitted and %d refused as unmodelled: caution should show, and not close the node", admitted, unmodelled)
	}
}

func withAlphaOption(t *rapid.T, node gen.Node) gen.Node {
	c := &node.Config
	if c.CPUPolicy != kubelet.CPUStatic {
		t.Skip("no CPU manager")
	}
	c.FeatureGates = map[string]bool{"CPUManagerPolicyAlphaOptions": true}
	c.CPUOptions = map[string]string{"distribute-cpus-across-cores": "true"}
	return node
}

// admitInAll returns every state that the pod can lead to, none if they are too many, or the first refusal.
func admitInAll(m *numa.Machine, states []numa.State, d *numa.Demand) ([]numa.State, numa.Refusal) {
	var v numa.Verdict
	var next []numa.State
	partial := false
	for i := range states {
		m.Admit(&states[i], d, &v)
		if !v.Admitted() {
			return nil, v.Refusal
		}
		partial = partial || v.Partial
		for _, o := range v.Outcomes {
			next = append(next, o.State.Clone())
		}
	}
	if partial {
		return nil, numa.Refusal{}
	}
	return next, numa.Refusal{}
}
