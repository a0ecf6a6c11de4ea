package differential

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/test/differential/gen"
)

// The scheduler trusts AdmitAnywhere, Monotone and Headroom in place of trying
// every order of events, and Room in place of trying every waiting pod.
// These tests check their promises against the model's own
// admissions, in states that a kubelet has really been in.

// TestShortcutsKeepTheirPromises applies each class of version's rules to the linked kubelet's states.
func TestShortcutsKeepTheirPromises(t *testing.T) {
	checkShortcuts(t, newTwin, numa.DefaultMinor, 60, 3000, "1.33", "1.35", "1.36", "1.37", "1.38")
}

func TestOracleShortcuts(t *testing.T) {
	o := startOracle(t)
	checkShortcuts(t, o.newTwin, o.version.Minor, *oracleAdmissions/100, 3000, o.version.String())
}

func checkShortcuts(t *testing.T, start starter, minor, quick, long int, versions ...string) {
	covered := coverage{}
	check(t, quick, long, func(t *rapid.T) {
		node := gen.WithZonelessDevices(t, gen.Nodes().Draw(t, "node"))
		node = gen.WithAlphaOptions(t, node, minor)
		tw := start(t, node.Machine, node.Config)
		for i := range 8 {
			var probes []*numa.Demand
			for range 4 {
				if d := numa.Compile(node.UnusualPods("probe", true).Draw(t, "probe").Pod); d != nil {
					probes = append(probes, d)
				}
			}
			for _, version := range versions {
				s := tw.decoder.ForNode(tw.seen, nodeOf(version))
				for n, d := range probes {
					checkAnywhere(t, s, d)
					covered.count(version+": monotone", checkMonotone(t, s, d))
					covered.count(version+": headroom", checkHeadroom(t, s, probes[n:]))
					covered.count(version+": room", checkRoom(t, s, d))
				}
			}
			tw.admit(node.Pods(fmt.Sprint("pod", i)).Draw(t, "admit").Pod)
			if tw.doubleBooked {
				return
			}
		}
	})
	t.Log("\n" + covered.String())
	if !replaying && len(covered) < 3*len(versions) {
		t.Error("a shortcut never applied")
	}
}

func checkAnywhere(t *rapid.T, s *nrt.Snapshot, d *numa.Demand) {
	var best, anywhere numa.Verdict
	s.Machine.Admit(&s.State, d, &best)
	s.Machine.AdmitAnywhere(&s.State, d, &anywhere)
	if anywhere.Partial || anywhere.Refusal.Rule == numa.RuleTooComplex {
		return
	}
	for _, o := range best.Outcomes {
		same := func(a numa.Outcome) bool {
			return a.State.Equal(&o.State) || a.State.Unsure() && a.Holding.Equal(&o.Holding)
		}
		if !slices.ContainsFunc(anywhere.Outcomes, same) {
			t.Fatalf("%s: AdmitAnywhere lacks the kubelet's own placement %+v", s.Machine.Settings().Version, o.Containers)
		}
	}
}

func checkMonotone(t *rapid.T, s *nrt.Snapshot, d *numa.Demand) (checked bool) {
	m, version := s.Machine, s.Machine.Settings().Version
	var v numa.Verdict
	m.Admit(&s.State, d, &v)
	if !v.Admitted() || !m.MonotoneVerdict(d) || !m.Wants(d) {
		return false
	}
	before := worstAlignment(&v)
	for _, pod := range s.Pods {
		state := s.State.Clone()
		for _, h := range []numa.Holding{pod.Temporary, pod.Holding} {
			m.Release(&state, &h)
			m.Admit(&state, d, &v)
			if !v.Admitted() {
				t.Fatalf("%s: %s, after the release of %+v: %s", version, d.Key(), m.Allocation(&h), v.Refusal.Message(d))
			}
			if after := worstAlignment(&v); m.Monotone(d) && after < before {
				t.Fatalf("%s: %s: the release of %+v lowers the alignment from %s to %s", version, d.Key(), m.Allocation(&h), before, after)
			}
		}
	}
	return true
}

func checkRoom(t *rapid.T, s *nrt.Snapshot, d *numa.Demand) (ruledOut bool) {
	var v numa.Verdict
	s.Machine.Admit(&s.State, d, &v)
	room := s.Machine.Room(&s.State)
	for _, least := range []numa.Alignment{numa.Split, numa.Restricted, numa.SingleZone} {
		if room.MayHold(new(d.Need(least))) {
			continue
		}
		ruledOut = true
		if v.Admitted() && worstAlignment(&v) >= least {
			t.Fatalf("%s: there is no room, yet %s is admitted as %s, in %+v", s.Machine.Settings().Version, d.Key(), worstAlignment(&v), s.Machine.Free(&s.State))
		}
	}
	return ruledOut
}

func worstAlignment(v *numa.Verdict) numa.Alignment {
	worst := numa.SingleZone
	for _, o := range v.Outcomes {
		worst = min(worst, o.Alignment)
	}
	return worst
}

func checkHeadroom(t *rapid.T, s *nrt.Snapshot, demands []*numa.Demand) (checked bool) {
	demands = demands[:min(len(demands), 3)]
	for _, aligned := range []bool{false, true} {
		if new(numa.Headroom).Suffices(s.Machine, &s.State, numa.PendingPods{Demands: demands, Aligned: aligned}) {
			admitInEveryOrder(t, s.Machine, &s.State, demands, aligned)
			checked = true
		}
	}
	return checked
}

func admitInEveryOrder(t *rapid.T, m *numa.Machine, s *numa.State, demands []*numa.Demand, aligned bool) {
	for i, d := range demands {
		var v numa.Verdict
		m.Admit(s, d, &v)
		if !v.Admitted() || aligned && worstAlignment(&v) != numa.SingleZone {
			t.Fatalf("%s: there is headroom, yet %s gets %s and is aligned as %s, in %+v", m.Settings().Version, d.Key(), v.Refusal.Rule, worstAlignment(&v), m.Free(s))
		}
		for _, o := range v.Outcomes[:min(len(v.Outcomes), 4)] {
			admitInEveryOrder(t, m, &o.State, slices.Delete(slices.Clone(demands), i, i+1), aligned)
		}
	}
}
