package differential

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/numafit/numafit/internal/numa"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/test/differential/gen"
)

// TestCautiousVerdictsAreSafe turns on the alpha CPU options, which the model
// does not follow, and chains its predictions as the cache does for pods in
// flight. Whatever it admits, the kubelet must admit.
func TestCautiousVerdictsAreSafe(t *testing.T) {
	admitted, doubted := 0, 0
	check(t, 60, 3000, func(t *rapid.T) {
		node := withAlphaOption(t, gen.Nodes().Draw(t, "node"))
		j := newJudge(t, node.Machine, node.Config)
		states := []numa.State{j.seen.State}
		for i := range 12 {
			pod := node.Pods(fmt.Sprint("pod", i)).Draw(t, "admit").Pod
			next, refusal := admitInAll(j.seen.Machine, states, numa.Compile(pod))
			if refusal.Rule == numa.RuleUnmodelled {
				doubted++
			}
			if refusal.Rule == numa.RuleNone {
				if result := j.Admit(pod); !result.Admit {
					t.Fatalf("the model admits a pod that the kubelet rejects: %s", result.Message)
				}
				admitted++
				states = next
			}
			if len(states) == 0 || len(states) > 64 || draw(t, "publish", 3) == 0 {
				j.look()
				states = []numa.State{j.seen.State}
			}
		}
	})
	if !replaying && (doubted == 0 || admitted < doubted) {
		t.Errorf("%d pods admitted and %d in doubt: caution should show, and not close the node", admitted, doubted)
	}
}

func withAlphaOption(t *rapid.T, node gen.Node) gen.Node {
	c := &node.Config
	if c.CPUPolicy != kubelet.CPUStatic {
		t.Skip("no CPU manager")
	}
	c.FeatureGates = map[string]bool{"CPUManagerPolicyAlphaOptions": true}
	if c.TopologyPolicy != kubelet.PolicySingleNUMANode && rapid.Bool().Draw(t, "by socket") {
		c.CPUOptions = maps.Clone(c.CPUOptions)
		c.CPUOptions["align-by-socket"] = "true"
		// With both, the kubelet can loop for ever in cases that the model does not know.
		delete(c.CPUOptions, "distribute-cpus-across-numa")
	} else {
		c.CPUOptions = map[string]string{"distribute-cpus-across-cores": "true"}
	}
	return node
}

// admitInAll returns every state that the pod can lead to, none if they are too many, or the first refusal.
func admitInAll(m *numa.Machine, states []numa.State, d *numa.Demand) ([]numa.State, numa.Refusal) {
	var v numa.Verdict
	var next []numa.State
	partial := false
	for i := range states {
		if m.Admit(&states[i], d, &v); !v.Admitted() {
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

// TestShortcutsKeepTheirPromises checks, in states that the kubelet has really
// been in, what the cache takes on trust.
func TestShortcutsKeepTheirPromises(t *testing.T) {
	monotone := 0
	check(t, 60, 3000, func(t *rapid.T) {
		node := gen.Nodes().Draw(t, "node")
		j := newJudge(t, node.Machine, node.Config)
		for i := range 8 {
			if j.admit(node.Pods(fmt.Sprint("pod", i)).Draw(t, "admit").Pod); j.doubleBooked {
				return
			}
			for range 4 {
				d := numa.Compile(node.Pods("probe").Draw(t, "probe").Pod)
				checkAnywhere(t, j, d)
				if checkMonotone(t, j, d) {
					monotone++
				}
			}
		}
	})
	if !replaying && monotone == 0 {
		t.Error("no pod was monotone")
	}
}

func checkAnywhere(t *rapid.T, j *judge, d *numa.Demand) {
	var best, anywhere numa.Verdict
	j.seen.Machine.Admit(&j.seen.State, d, &best)
	j.seen.Machine.AdmitAnywhere(&j.seen.State, d, &anywhere)
	if anywhere.Partial || anywhere.Refusal.Rule == numa.RuleTooComplex {
		return
	}
	for _, o := range best.Outcomes {
		if !slices.ContainsFunc(anywhere.Outcomes, func(a numa.Outcome) bool { return a.State.Equal(&o.State) }) {
			t.Fatalf("AdmitAnywhere lacks the kubelet's own placement %+v", o.Containers)
		}
	}
}

func checkMonotone(t *rapid.T, j *judge, d *numa.Demand) (checked bool) {
	m := j.seen.Machine
	var v numa.Verdict
	if m.Admit(&j.seen.State, d, &v); !v.Admitted() || !m.MonotoneVerdict(d) || !m.Wants(d) {
		return false
	}
	before := worstAlignment(&v)
	for _, pod := range j.seen.Pods {
		s := j.seen.State.Clone()
		for _, h := range []numa.Holding{pod.Temporary, pod.Holding} {
			m.Release(&s, &h)
			if m.Admit(&s, d, &v); !v.Admitted() {
				t.Fatalf("after the release of %+v: %s", m.Allocation(&h), v.Refusal.Message(d))
			}
			if after := worstAlignment(&v); m.Monotone(d) && after < before {
				t.Fatalf("the release of %+v lowers the alignment from %s to %s", m.Allocation(&h), before, after)
			}
		}
	}
	return true
}

func worstAlignment(v *numa.Verdict) numa.Alignment {
	worst := numa.SingleZone
	for _, o := range v.Outcomes {
		worst = min(worst, o.Alignment)
	}
	return worst
}
