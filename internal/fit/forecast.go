package fit

import (
	"bytes"
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
)

// likelyState boxes a state, which is nil if no order explains the node's events.
type likelyState struct{ *numa.State }

// State returns the likeliest state of the node once its assumed pods are
// admitted and its ended pods are released. It is nil without a Snapshot, and
// must not be changed.
func (v *NodeView) State() *numa.State {
	if v.Snapshot == nil {
		return nil
	}
	state, _ := v.likelyState(nil)
	return cmp.Or(state, &v.Snapshot.State)
}

func (v *NodeView) likelyState(budget *orders.Budget) (state *numa.State, overBudget bool) {
	if len(v.history.Admissions)+len(v.history.Releases) == 0 {
		return v.history.State, false
	}
	if known := v.likely.Load(); known != nil {
		return known.State, false
	}
	if state, overBudget = v.history.Likely(budget); !overBudget {
		v.likely.Store(&likelyState{state})
	}
	return state, overBudget
}

// outlook follows every order of the node's pending events to its end.
func (v *NodeView) outlook(budget *orders.Budget) *orders.Forecast {
	if known := v.forecast.Load(); known != nil {
		return known
	}
	forecast := v.history.Forecast(budget)
	if !forecast.OverBudget {
		v.forecast.Store(&forecast)
	}
	return &forecast
}

// ExpectedZones returns the zones that an assumed pod takes in every order of
// events, or none if they depend on the order.
func (v *NodeView) ExpectedZones(uid types.UID) numa.Mask { return v.expectedZones(uid, nil) }

func (v *NodeView) expectedZones(uid types.UID, budget *orders.Budget) numa.Mask {
	index := 0 // in v.history.Admissions
	for i := range v.Pods {
		p := &v.Pods[i]
		if p.Admission == nil {
			continue
		}
		if p.UID == uid {
			if zones := v.outlook(budget).Zones; index < len(zones) {
				return zones[index]
			}
		}
		index++
	}
	return 0
}

// Foresaw compares where a pod landed, as a later view reports it, with where
// this view expected it. There is one right answer only if that pod's admission
// was the sole change to the node; otherwise known is false.
func (v *NodeView) Foresaw(later *NodeView) (match, known bool) {
	before, after, h := v.Snapshot, later.Snapshot, &v.history
	if before == nil || after == nil || !before.Exact || after.Machine != before.Machine || len(after.Pods) != len(before.Pods)+1 ||
		len(h.Admissions) != 1 || len(h.Releases) > 0 || h.Admissions[0].Anywhere || len(h.Admissions[0].Or) > 0 {
		return false, false
	}
	assumed := slices.IndexFunc(v.Pods, func(p Pod) bool { return p.Admission != nil })
	landed := after.Pod(v.Pods[assumed].UID)
	if landed == nil {
		return false, false
	}
	var admission numa.Verdict
	h.Machine.Admit(h.State, h.Admissions[0].Demand, &admission)
	return slices.ContainsFunc(admission.Outcomes, func(o numa.Outcome) bool {
		return bytes.Equal(o.Holding.AppendKey(nil), landed.Holding.AppendKey(nil))
	}), true
}
