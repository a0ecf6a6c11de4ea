package claims

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/fit/dra"
)

// maxAuditWait is for how long the watches of pods and claims may be behind an NRT.
const maxAuditWait = time.Minute

// Audit compares the zones of a pod's devices with those that its node's NRT gives for
// the pod. It may block. current returns the pod's latest object, or nil if it is gone.
// ok is false if there was nothing to compare.
func (a *Aligner) Audit(view *fit.NodeView, reported *fit.Pod, current func() *v1.Pod) (result dra.Result, message string, ok bool) {
	var pod *v1.Pod
	var request *dra.Request
	err := wait.PollUntilContextTimeout(context.Background(), 100*time.Millisecond, maxAuditWait, true, func(context.Context) (bool, error) {
		if pod = current(); pod != nil && pod.Spec.NodeName != "" {
			request, _ = a.source.RequestOf(pod)
		}
		return pod == nil || request != nil, nil
	})
	if err != nil || request == nil || len(pod.Spec.ResourceClaims) == 0 && pod.Status.ExtendedResourceClaimStatus == nil {
		return dra.Unknown, "", false
	}
	inventory, err := a.inventory(structured.AllocatedState{})
	if err != nil || reported.Holds == nil {
		return dra.Unknown, "", err == nil
	}
	result, message = inventory.Audit(request, view.Name, view.Snapshot.Machine, &reported.Holds.Holding)
	return result, message, true
}
