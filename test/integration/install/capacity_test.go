package install

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestPlaceholdersAndTheRightToThemExistOnlyWhileCapacityIsOn(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{})
	const on = "controller: {controllers: [gc, capacity], capacity: {maxRounds: 5}}"
	install(h, on)
	node := h.AddNode(harness.Zones(7, 7))
	programs := []*pod{startUpdater(h, node), startScheduler(h, node), startController(h, node)}
	controller := programs[2]
	h.Replicas(3, pods.Pinned("worker", 4))

	api := h.Client.CoreV1().Pods(namespace)
	waitPlaceholders := func(want int) {
		t.Helper()
		h.Eventually(func() error {
			list, err := api.List(t.Context(), metav1.ListOptions{})
			h.Must(err)
			got := sandbox.Count(slices.DeleteFunc(list.Items, func(p v1.Pod) bool { return !podinfo.Placeholder(&p) }))
			if got != (sandbox.Tally{Unschedulable: want}) {
				return fmt.Errorf("the placeholders are %+v, want %d unschedulable ones", got, want)
			}
			return nil
		})
	}
	mayCreatePods := func(in string) error {
		return authorize(t.Context(), h, "system:serviceaccount:numafit:numafit-controller",
			authorizationv1.ResourceAttributes{Verb: "create", Resource: "pods", Namespace: in})
	}
	waitPlaceholders(1)
	if err := mayCreatePods(metav1.NamespaceDefault); !errors.Is(err, errDenied) {
		t.Errorf("the controller may create pods in another namespace (%v)", err)
	}

	account, err := h.ServiceAccount(t.Context(), namespace, "numafit-controller", "")
	h.Must(err)
	waitOnlyPlaceholders(h, account, namespace)
	err = account.Client.CoreV1().Pods(namespace).Delete(t.Context(), programs[0].Pod.Name, metav1.DeleteOptions{DryRun: dryRun})
	h.Must(denied(err, "only placeholders"))

	t.Log("the controller stops")
	stopWithoutDenials(h, controller)
	waitPlaceholders(0)

	t.Log("it crashes, and is then turned off")
	controller = startController(h, node)
	waitPlaceholders(1)
	controller.Kill()
	h.Adopt(h.StartControllers())
	install(h, "controller: {controllers: [gc]}")
	waitPlaceholders(0)
	h.Eventually(func() error {
		if err := mayCreatePods(namespace); !errors.Is(err, errDenied) {
			return errors.Join(errors.New("the controller may still create pods"), err)
		}
		return nil
	})
}

// waitOnlyPlaceholders waits until the admission policy refuses an ordinary pod of the controller's.
func waitOnlyPlaceholders(h *harness.Harness, controller *sandbox.Identity, in string) {
	h.T.Helper()
	h.Eventually(func() error {
		ordinary := pods.Pinned("ordinary", 1)
		ordinary.Namespace = in
		_, err := controller.Client.CoreV1().Pods(in).Create(h.T.Context(), ordinary, metav1.CreateOptions{DryRun: dryRun})
		return denied(err, "only placeholders")
	})
}
