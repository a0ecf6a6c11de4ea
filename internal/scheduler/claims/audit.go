package claims

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/fit/dra"
	"github.com/numafit/numafit/internal/model/numa"
)

// maxAuditWait is for how long the watches of pods and claims may be behind an NRT.
const maxAuditWait = time.Minute

// Audit compares the zones of a bound pod's devices with what the pod holds, which is nil if that is
// not known. It may block. current returns the pod's latest object, or nil if it is gone.
// ok is false if there was nothing to compare.
func (a *Aligner) Audit(view *fit.NodeView, holding *numa.Holding, current func() *v1.Pod) (result dra.Result, message string, ok bool) {
	locator, request := a.bound(view, current)
	if locator == nil || holding == nil {
		return dra.Unknown, "", locator != nil
	}
	result, message = locator.Audit(request, holding)
	return result, message, true
}

// Unlocated names a device of a bound pod whose zone is not known, or returns "". It may block, as Audit does.
func (a *Aligner) Unlocated(view *fit.NodeView, current func() *v1.Pod) (message string) {
	if locator, request := a.bound(view, current); locator != nil {
		return locator.Unlocated(request)
	}
	return ""
}

// bound waits until the watches show a pod's binding and claims. It returns nil if the pod has no claims.
func (a *Aligner) bound(view *fit.NodeView, current func() *v1.Pod) (locator *dra.Locator, request *dra.Request) {
	var pod *v1.Pod
	err := wait.PollUntilContextTimeout(context.Background(), 100*time.Millisecond, maxAuditWait, true, func(context.Context) (bool, error) {
		if pod = current(); pod != nil && pod.Spec.NodeName != "" {
			request, _ = a.source.RequestOf(pod)
		}
		return pod == nil || request != nil, nil
	})
	if err != nil || request == nil || !hasClaims(pod) {
		return nil, nil
	}
	inventory, err := a.inventory(structured.AllocatedState{})
	if err != nil {
		return nil, nil
	}
	return inventory.Locator(view.Name, view.Snapshot), request
}
