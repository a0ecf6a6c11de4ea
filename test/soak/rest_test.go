package soak

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/sandbox"
)

// waitForRest waits, while no pod is created or ended, until every pod runs or is one that no
// node would take, and nothing is held for a pod that waits. It returns the pods then.
func (w *workload) waitForRest() (list []v1.Pod) {
	w.c.Eventually(func() error {
		w.awaitWholeGangs()
		found, err := w.c.Client.CoreV1().Pods(w.c.Namespace).List(w.c.T.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		list = found.Items
		all := w.c.claims()
		for i := range list {
			if err := w.isAtRest(&list[i]); err != nil {
				return err
			}
		}
		for _, claim := range all {
			if claim.Status.Allocation != nil && !slices.ContainsFunc(list, func(pod v1.Pod) bool { return !isWaiting(&pod) && isReservedFor(&claim, &pod) }) {
				return fmt.Errorf("the claim %s holds a device for no pod on a node: %v", claim.Name, claim.Status.ReservedFor)
			}
		}
		for i := range list {
			if pod := &list[i]; isWaiting(pod) && len(pod.Spec.NodeSelector) == 0 && w.fitsNow(pod, all) {
				return fmt.Errorf("%s fits, and is Pending: %s", describe(pod), sandbox.Unschedulable(pod))
			}
		}
		return w.c.schedulersAreSettled()
	})
	return list
}

func isReservedFor(claim *resourceapi.ResourceClaim, pod *v1.Pod) bool {
	return slices.ContainsFunc(claim.Status.ReservedFor, func(user resourceapi.ResourceClaimConsumerReference) bool { return user.UID == pod.UID })
}

func (w *workload) isAtRest(pod *v1.Pod) error {
	mark, earmarked := podinfo.EarmarkOf(pod)
	switch {
	case isOver(pod) || w.isAbandoned(pod):
		w.advance(pod)
		fallthrough
	case pod.Status.Phase == v1.PodPending && (!isWaiting(pod) || sandbox.Unschedulable(pod) == ""):
		return fmt.Errorf("pod %s is still on its way, to or from the node %q: %+v", pod.Name, pod.Spec.NodeName, pod.Status.Conditions)
	case isWaiting(pod) && pod.Status.NominatedNodeName != "" && (!earmarked || time.Now().After(mark.Until)):
		return fmt.Errorf("node %s is still held for %s: %s", pod.Status.NominatedNodeName, describe(pod), sandbox.Unschedulable(pod))
	}
	return nil
}

func (c *cluster) schedulersAreSettled() error {
	for _, s := range c.schedulers {
		metrics, err := s.Metrics(c.T.Context())
		if err != nil {
			return err
		}
		for _, name := range []string{"numafit_pods_in_flight", "numafit_unsettled_nodes"} {
			if value, exported := metrics[name]; value != 0 || !exported {
				return fmt.Errorf("a scheduler's %s is %v (exported: %t), want 0", name, value, exported)
			}
		}
	}
	return nil
}
