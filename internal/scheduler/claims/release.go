package claims

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// A pod's claims are written before its binding. If the binding then fails, or the
// scheduler dies, the pod waits with its devices. It is tied to their node and their
// zones, and no other pod can have them. So they are given back: at once if the pod's
// next attempt finds no node, and after maxHold if it has none.

// maxHold is longer than the framework's longest back-off, so that a pod whose binding
// failed gets another attempt with the devices that were attached for it.
const maxHold = 30 * time.Second

// holder is a waiting pod that has allocated claims, or had them.
type holder struct {
	since   time.Time
	refused bool
	// releasing is set while the claims may have lost their devices, and the scheduler's
	// own copies do not show that. released is when that last ended.
	releasing bool
	released  time.Time
}

func (l *Ledger) holder(pod *v1.Pod) *holder {
	if l.holders[pod.UID] == nil {
		l.holders[pod.UID] = &holder{since: l.Clock.Now()}
	}
	return l.holders[pod.UID]
}

// releasedSince tells whether an attempt may have seen devices that the pod has lost. The
// stock plugin read the claims a moment before the attempt began for us.
func (h *holder) releasedSince(began time.Time) bool {
	return h != nil && (h.releasing || h.released.After(began.Add(-watchPoll)))
}

// Holds tells whether a pod that is not bound has devices to give back.
func (l *Ledger) Holds(pod *v1.Pod) bool { return l != nil && len(l.heldBy(pod)) > 0 }

// heldBy leaves out a claim that is being written.
func (l *Ledger) heldBy(pod *v1.Pod) []*resourceapi.ResourceClaim {
	return slices.DeleteFunc(l.claimsOf(pod), func(claim *resourceapi.ResourceClaim) bool {
		return !isHeld(claim, pod) || l.claims.GetPendingAllocation(claim.UID) != nil
	})
}

// isHeld tells whether a scheduler has allocated a claim, and it is reserved for the pod or for nobody.
func isHeld(claim *resourceapi.ResourceClaim, pod *v1.Pod) bool {
	users := claim.Status.ReservedFor
	return claim.Status.Allocation != nil && slices.Contains(claim.Finalizers, resourceapi.Finalizer) &&
		(len(users) == 0 || slices.ContainsFunc(users, names(pod)))
}

func names(pod *v1.Pod) func(resourceapi.ResourceClaimConsumerReference) bool {
	return func(user resourceapi.ResourceClaimConsumerReference) bool { return user.UID == pod.UID }
}

// release takes the devices from the pods whose time has come.
func (l *Ledger) release(ctx context.Context) (errs error) {
	for _, pod := range l.dueHolders() {
		err := l.releaseClaims(ctx, pod)
		errs = errors.Join(errs, err)
		if err == nil {
			l.mu.Lock()
			*l.holder(pod) = holder{since: l.Clock.Now(), released: l.Clock.Now()}
			l.waiters[string(pod.UID)] = pod
			l.mu.Unlock()
		}
	}
	return errs
}

// dueHolders marks the pods that it returns as releasing.
func (l *Ledger) dueHolders() (due []*v1.Pod) {
	objects, _ := l.pods.ByIndex(waitingIndex, waitingIndex) // The index exists.
	waiting := map[types.UID]bool{}
	l.mu.Lock()
	defer l.mu.Unlock()
	// Pods that share a claim keep it for each other, while any of them is being bound.
	inUse := map[types.UID]bool{}
	for _, obj := range objects {
		if pod, ok := obj.(*v1.Pod); ok && l.binding[pod.UID] {
			for _, claim := range l.claimsOf(pod) {
				inUse[claim.UID] = true
			}
		}
	}
	for _, obj := range objects {
		pod, ok := obj.(*v1.Pod)
		if !ok || !l.IsOurs(pod) {
			continue
		}
		waiting[pod.UID] = true
		h, held := l.holders[pod.UID], l.heldBy(pod)
		switch {
		case h != nil && h.releasing:
			due = append(due, pod)
		case len(held) == 0 || l.MayBeBound(pod.UID) || slices.ContainsFunc(held, func(c *resourceapi.ResourceClaim) bool { return inUse[c.UID] }):
			if h != nil {
				h.since = l.Clock.Now()
			}
		default:
			if h = l.holder(pod); h.refused || l.Clock.Since(h.since) >= maxHold {
				h.releasing, due = true, append(due, pod)
			}
		}
	}
	maps.DeleteFunc(l.holders, func(uid types.UID, _ *holder) bool { return !waiting[uid] })
	return due
}

// releaseClaims goes by live reads, since the pod may have been bound after all.
func (l *Ledger) releaseClaims(ctx context.Context, pod *v1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	current, err := l.client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("reading pod %s: %w", klog.KObj(pod), err)
	}
	if err == nil && current.UID == pod.UID && current.Spec.NodeName != "" {
		return nil
	}
	for _, seen := range l.heldBy(pod) {
		claim, err := l.readClaim(ctx, seen)
		if err == nil && claim != nil && isHeld(claim, pod) {
			err = l.releaseClaim(ctx, pod, claim)
		}
		if err != nil {
			return err
		}
	}
	// The change must not be assumed. The stock plugin could restore the claim's older version, and
	// would then miss its next allocation.
	err = wait.PollUntilContextCancel(ctx, watchPoll, true, func(context.Context) (bool, error) { return len(l.heldBy(pod)) == 0, nil })
	if err != nil {
		return fmt.Errorf("waiting for the watch to show that pod %s has no devices: %w", klog.KObj(pod), err)
	}
	return nil
}

// releaseClaim takes a pod off a claim, and deallocates the claim if that leaves it with no user.
func (l *Ledger) releaseClaim(ctx context.Context, pod *v1.Pod, claim *resourceapi.ResourceClaim) error {
	status := &claim.Status
	if status.ReservedFor = slices.DeleteFunc(status.ReservedFor, names(pod)); len(status.ReservedFor) == 0 {
		status.Allocation, status.Devices = nil, nil
	}
	updated, err := l.client.ResourceV1().ResourceClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	if err != nil {
		return fmt.Errorf("releasing claim %s: %w", klog.KObj(claim), err)
	}
	l.Released(pod, updated)
	return nil
}
