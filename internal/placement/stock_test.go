package placement_test

import (
	"math/rand/v2"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func TestRequestsAreTheStockSchedulersInAnyStateOfAResize(t *testing.T) {
	random, plain := rand.New(rand.NewPCG(1, 2)), 0
	// The spec asks for 2 CPUs.
	reported := func() v1.ResourceList {
		if cpus := []string{"", "1", "3", "2", "2", "2", "2", "2"}[random.IntN(8)]; cpus != "" {
			return v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpus)}
		}
		return nil
	}
	status := func(name string) []v1.ContainerStatus {
		return []v1.ContainerStatus{{Name: name, AllocatedResources: reported(), Resources: &v1.ResourceRequirements{Requests: reported()}}}
	}
	two := pods.Amount("cpu", "2")
	for range 2000 {
		pod := pods.New("pod", pods.Sidecar("proxy", two), pods.App("app", two))
		pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses = status("proxy"), status("app")
		if random.IntN(4) == 0 {
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodResizePending, Reason: v1.PodReasonInfeasible}}
		}
		want := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})
		if got := placement.RequestsOf(pod); got[v1.ResourceCPU] != want.Cpu().MilliValue() || got[v1.ResourceMemory] != want.Memory().Value() {
			t.Fatalf("got %v, want %v, with the status %+v", got, want, pod.Status)
		}
		if !podinfo.MayBeResized(pod) {
			plain++
		}
	}
	if plain == 0 {
		t.Error("every pod counts as resized")
	}
}
