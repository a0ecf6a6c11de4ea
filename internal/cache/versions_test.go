package cache_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

func nodeAt(kubeletVersion string) *v1.Node {
	node := fixture.OldNode()
	node.Status.NodeInfo.KubeletVersion = kubeletVersion
	return node
}

// podLevel sets spec.resources to what the pod's first container has.
func podLevel(pod *v1.Pod) { pod.Spec.Resources = pod.Spec.Containers[0].Resources.DeepCopy() }

// Kubelets before 1.34 pin the containers of a pod with spec.resources, and later ones do not.
func TestANodeIsCheckedByTheVersionThatItHasNow(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 8, 8)
	f.SetNode(nodeAt("v1.33.4-eks-1234"))
	f.Publish()
	f.Want(fit.Rejected, 10, podLevel)
	f.SetNode(nodeAt("v1.34.0"))
	f.Want(fit.None, 10, podLevel)
	f.SetNode(nodeAt("v1.32.3+k3s1"))
	f.Publish()
	f.Want(fit.Rejected, 10, podLevel)

	f.SetNode(nodeAt("v1.31.0"))
	if got := f.View(fixture.NodeName).Data(); got != fit.DataUnmodelled {
		t.Errorf("a kubelet older than the model has %s data", got)
	}
}

func TestAPodThatOnlySetsPodLevelResourcesIsNeitherChargedNorKeptWaiting(t *testing.T) {
	f := fixture.New(t, cache.Options{WaitForNRT: new(cache.Forever), OneAtATime: true}, 8, 8)
	unpinned := func() *v1.Pod { return f.Pinned(2, pods.Burstable(), podLevel) }
	f.Bind(unpinned())
	f.Publish()
	f.Bind(f.Pinned(2))
	f.Bind(unpinned())
	f.WantAssumed(1)
}
