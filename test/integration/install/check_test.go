package install

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/cli/check"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/test/integration/harness"
)

// bindReader gives the user "team" the chart's role for kubectl numa.
func bindReader(h *harness.Harness) {
	applyObjects(h, parse(h, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: team}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: numafit-reader}
subjects: [{kind: User, name: team}]
`))
}

// waitForCheck waits until kubectl numa check has these findings, and returns its report.
func waitForCheck(h *harness.Harness, user *sandbox.Identity, want ...string) (report check.Report) {
	h.T.Helper()
	h.Eventually(func() error {
		// Findings are an exit status, and warnings come first.
		output, _ := run(h.T, filepath.Join(h.Bin, "kubectl-numa"), "check", "-o", "json", "--kubeconfig", user.Kubeconfig)
		report = check.Report{}
		err := json.Unmarshal([]byte(output[max(strings.Index(output, "{"), 0):]), &report)
		var got []string
		for _, f := range report.Findings {
			got = append(got, f.Check)
		}
		if err != nil || !slices.Equal(got, want) {
			return fmt.Errorf("want the findings %q, got:\n%s", want, output)
		}
		return nil
	})
	return report
}

// No pod ever waits for the scheduler here.
func TestCheckNoticesSilence(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{})
	install(h, "scheduler: {pluginArgs: {mode: Observe, cacheResyncPeriodSeconds: 0}}")
	bindReader(h)
	reader, err := h.User("team")
	h.Must(err)
	first, second := h.AddNode(harness.Zones(4, 4)), h.AddNode(harness.Zones(4, 4))
	startUpdater(h, first)
	updater := startUpdater(h, second)
	waitForCheck(h, reader, "scheduler_down", "observe_mode", "passthrough")

	install(h, "scheduler: {pluginArgs: {mode: Enforce}}")
	scheduler := startScheduler(h, first)
	if report := waitForCheck(h, reader); len(report.NotChecked) > 0 {
		t.Errorf("the chart's role is not enough to check %q", report.NotChecked)
	}

	// The sandbox's kubelet runs no probes, so the pod stays ready. The lease is aged by hand.
	scheduler.Kill()
	leases := h.Client.CoordinationV1().Leases(namespace)
	h.Must(leases.Delete(t.Context(), "numafit-scheduler", metav1.DeleteOptions{}))
	_, err = leases.Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "numafit-scheduler"},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("gone"), LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NewMicroTime(time.Now().Add(-time.Minute))),
		},
	}, metav1.CreateOptions{})
	h.Must(err)
	waitForCheck(h, reader, "no_leader")
	h.Must(leases.Delete(t.Context(), "numafit-scheduler", metav1.DeleteOptions{}))

	for _, gone := range []*v1.Pod{scheduler.Pod, updater.Pod} {
		h.Delete(gone)
	}
	report := waitForCheck(h, reader, "scheduler_down", "updater_not_ready")
	wantEqual(t, report.Findings[1].Items, []check.Item{{Name: second.Name, Detail: "it has no updater pod"}})

	// With only the right that it needs to start, it says what it could not check.
	role, err := h.Client.RbacV1().ClusterRoles().Get(t.Context(), "numafit-reader", metav1.GetOptions{})
	h.Must(err)
	role.Rules = role.Rules[:1]
	_, err = h.Client.RbacV1().ClusterRoles().Update(t.Context(), role, metav1.UpdateOptions{})
	h.Must(err)
	wantEqual(t, waitForCheck(h, reader).NotChecked, []string{
		"whether the scheduler runs, and its mode: you may not list all pods, and you may not list all deployments",
		"whether the updaters are ready: you may not list all pods",
	})
}
