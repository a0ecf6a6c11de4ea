package condition

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/numafit/numafit/internal/sandbox/pods"
)

func TestAPodIsWrittenOnlyWhenItsStatusChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod := pods.Pinned("pod", 4)
		client, patches, down := fake.NewSimpleClientset(pod), 0, false
		client.PrependReactor("patch", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
			patches++
			return down, nil, errors.New("the API server is down")
		})
		w := New(client.CoreV1())
		go w.Run(t.Context())
		step := func(wantPatches int, statuses ...Status) {
			t.Helper()
			for _, status := range statuses {
				w.Set(pod, status)
			}
			time.Sleep(time.Minute)
			synctest.Wait()
			stored, err := client.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
			if want := statuses[len(statuses)-1]; err != nil || shownBy(stored) != want || patches != wantPatches {
				t.Errorf("after %d patches the pod shows %+v (%v); want %+v after %d", patches, shownBy(stored), err, want, wantPatches)
			}
		}
		noZone, earmarked := Status{Reason: "no_zone"}, Status{Reason: "no_zone", EarmarkedUntil: "2027-01-01T00:00:00Z"}
		step(0, Status{Reason: "unsettled"}, Status{})
		step(1, noZone, noZone)
		step(1, noZone)
		step(2, earmarked)

		down = true
		w.Set(pod, noZone)
		synctest.Wait()
		down = false
		step(4, noZone)
		step(5, Status{})
	})
}
