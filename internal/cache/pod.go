package cache

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// pod is what the cache knows of a pod on a node.
type pod struct {
	// uid is the one that the kubelet uses: for a mirror pod, its static pod's.
	uid             types.UID
	namespace, name string
	// signature is nil if the pod is not pinned.
	signature *fit.Signature
	// otherSizes are what the pod asked for earlier, if the kubelet may have admitted it with those.
	otherSizes []*numa.Demand
	priority   int32
	static     bool
	// foreign is set unless one of our profiles scheduled the pod.
	foreign bool
	// reservedHere is set if this process placed the pod. Only then is
	// notAdmittedBefore certain, however far the pod watch lags.
	reservedHere bool

	// podState changes only through node.apply.
	podState
	// changed is the wall-clock time of the latest of its arrival, admission and end.
	changed time.Time
}

// add puts a pod on the node.
func (n *node) add(obj *v1.Pod, signature *fit.Signature, b binding) *pod {
	c := n.cache
	uid, static := podinfo.KubeletUID(obj)
	p := &pod{
		uid: uid, namespace: obj.Namespace, name: obj.Name, signature: signature, priority: ptr.Deref(obj.Spec.Priority, 0), static: static,
		reservedHere: b == reserved, podState: newPodState(b, c.tick()), changed: c.options.Clock.Now(),
	}
	n.pods = append(n.pods, p)
	n.log(p, "it is new on the node")
	return p
}

// apply tells a pod of an event, and returns whether that changed its state.
func (n *node) apply(p *pod, e event) bool {
	before := p.podState
	p.podState = before.after(e, n.cache.now)
	if p.podState == before {
		return false
	}
	if p.admitted != before.admitted || p.ended != before.ended {
		p.changed = n.cache.options.Clock.Now()
	}
	n.log(p, e)
	return true
}

func (n *node) log(p *pod, cause event) {
	if logger := n.cache.options.Logger.V(4); p.signature != nil && logger.Enabled() {
		logger.Info("A pod's state changed", "pod", klog.KRef(p.namespace, p.name), "node", n.name, "cause", cause, "state", p.String())
	}
}

// isCharged tells whether the pod is pinned and may be missing from the NRT.
func (p *pod) isCharged() bool { return p.signature != nil && p.isAssumed() }

func (n *node) pod(uid types.UID) *pod {
	for _, p := range n.pods {
		if p.uid == uid {
			return p
		}
	}
	return nil
}

// podsThat returns a new list of the pods that pass a test.
func podsThat(pods []*pod, test func(*pod) bool) []*pod {
	return slices.DeleteFunc(slices.Clone(pods), func(p *pod) bool { return !test(p) })
}

// forget takes a pod off the node.
func (n *node) forget(p *pod) {
	n.pods = slices.DeleteFunc(n.pods, func(other *pod) bool { return other == p })
	n.log(p, "the cache forgets it")
}
