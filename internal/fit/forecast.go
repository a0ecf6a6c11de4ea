package fit

import (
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

// Bears tells whether a prediction was right: the view's NRT lists the pod, and in these very zones.
func (v *NodeView) Bears(uid types.UID, predicted numa.Mask) (match, known bool) {
	pod := v.Snapshot.Pod(uid)
	if pod == nil || predicted == 0 {
		return false, false
	}
	return v.Snapshot.Machine.ZonesOf(&pod.Holding) == predicted, true
}

// Foresaw asks a later view whether it bears out this one's prediction. There is one right
// answer only if one pod's admission was the sole change to the node; otherwise known is false.
func (v *NodeView) Foresaw(later *NodeView) (match, known bool) {
	before, after, h := v.Snapshot, later.Snapshot, &v.history
	if before == nil || after == nil || !before.Exact || after.Machine != before.Machine || len(after.Pods) != len(before.Pods)+1 ||
		len(h.Admissions) != 1 || len(h.Releases) > 0 {
		return false, false
	}
	uid := v.Pods[slices.IndexFunc(v.Pods, func(p Pod) bool { return p.Admission != nil })].UID
	return later.Bears(uid, v.ExpectedZones(uid))
}
