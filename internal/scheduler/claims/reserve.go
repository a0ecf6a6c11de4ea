package claims

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/dynamic-resource-allocation/structured"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/scheduler/claims/handover"
)

const (
	// maxOrderWait is for how long a binding is put off for the sake of an alignment
	// that the pod only prefers.
	maxOrderWait = 5 * time.Second
	orderPoll    = 20 * time.Millisecond
)

// reservation is what Reserve decided about a pod's devices.
type reservation struct {
	anchors []orders.Anchor
	// after has the pods that the kubelet must admit first, for this one to land
	// beside its devices. A strict pod has none, as it is reserved only when every
	// order will do.
	after []types.UID
}

// Choose has the stock plugin, whose Reserve comes next, take the closest devices. It
// returns the signature with which to charge the pod, and the site's verdict on that.
func (p *Pod) Choose(ctx context.Context, state fwk.CycleState, node fwk.NodeInfo, site Site, q fit.Question) (*fit.Signature, *fit.Verdict, error) {
	a := p.ask(node.Node(), site, q)
	picks := a.plan(ctx, p.inventory)
	charge, verdict := q.Signature, site.Check(q)
	if p.strict {
		charge, verdict = charge.Anchored(a.Anchors), a.insist(site, q)
	}
	if !verdict.Fits() {
		return charge, verdict, nil
	}
	if p.anchors = nil; a.holds() {
		p.anchors = a.Anchors
	}
	// Devices with no known zone anchor nothing, and must still replace those that are apart.
	if len(picks) > 0 {
		err := p.aligner.handover.Replace(ctx, state, p.pod, node, p.inventory.Locator(node.Node().Name, a.question.Landing.Snapshot), picks)
		if err != nil && (p.strict || !errors.Is(err, handover.ErrNotAsPicked)) {
			return nil, nil, err
		}
	}
	return charge, verdict, nil
}

// NotePredecessors is called with the view to which the pod is about to be charged.
// Its devices were picked for the order in which pods were reserved. If another
// order would part it from them, the binding waits for the earlier pods.
func (p *Pod) NotePredecessors(view *fit.NodeView, q fit.Question) {
	if p == nil {
		return
	}
	p.after = nil
	if p.strict || len(p.anchors) == 0 || view.Check(fit.Question{Signature: q.Signature.Anchored(p.anchors), Budget: q.Budget}).Fits() {
		return
	}
	for i := range view.Pods {
		if view.Pods[i].AwaitsAdmission() {
			p.after = append(p.after, view.Pods[i].UID)
		}
	}
}

// AwaitPredecessors returns when they are admitted or gone, or after maxOrderWait.
func (p *Pod) AwaitPredecessors(ctx context.Context, view func() *fit.NodeView) {
	if p == nil || len(p.after) == 0 {
		return
	}
	_ = wait.PollUntilContextTimeout(ctx, orderPoll, maxOrderWait, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(view().Pods, func(pod fit.Pod) bool {
			return pod.AwaitsAdmission() && slices.Contains(p.after, pod.UID)
		}), nil
	})
}

// RestoreAnchors protects the strict pods that an earlier leader bound, and that their
// kubelets have yet to admit. Their claims say where their devices are. find returns a
// pod's object if it belongs to the aligner's profile.
func (a *Aligner) RestoreAnchors(c *cache.Cache, nodes []fwk.NodeInfo, find func(*fit.Pod) *v1.Pod) error {
	inventory, err := a.inventory(structured.AllocatedState{})
	if err != nil {
		return err
	}
	for _, node := range nodes {
		view := c.View(node.Node().Name)
		for i := range view.Pods {
			assumed := &view.Pods[i]
			if !assumed.AwaitsAdmission() {
				continue
			}
			pod := find(assumed)
			if pod == nil || !a.Insists(pod, assumed.Signature) {
				continue
			}
			if request, err := a.source.RequestOf(pod); err == nil {
				c.Anchor(view.Name, pod.UID, inventory.Locator(view.Name, view.Snapshot).Anchors(request))
			}
		}
	}
	return nil
}
