package claims

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// From Reserve on, the stock plugin counts a claim's devices as taken by a pending
// allocation. Its Unreserve drops that for every claim of the pod, also if the claim was
// written all the same, and also if another pod is writing it. While the watch of claims is
// behind, the devices then look free.
//
// A pending allocation lasts for as long as anyone has a share in it. So the ledger takes
// a share of its own, a pin, and keeps it until a live read has shown what was stored.

// writeGrace is how long the API server gets to finish a write whose request has failed,
// before a read that does not show it is believed.
const writeGrace = time.Second

type pin struct {
	claim *resourceapi.ResourceClaim
	// allocation tells this pending allocation from a later one of the same claim.
	allocation *resourceapi.AllocationResult
	// pods are being bound with the claim. left is when the last of them was done.
	pods sets.Set[types.UID]
	left time.Time
}

// Pin must come after the stock plugin's Reserve, and before its PreBind.
func (l *Ledger) Pin(pod *v1.Pod) error {
	if l == nil || !hasClaims(pod) {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, claim := range l.claimsOf(pod) {
		pending := l.claims.GetPendingAllocation(claim.UID)
		if pending == nil {
			continue
		}
		p := l.pins[claim.UID]
		if p == nil || p.allocation != pending {
			p = &pin{claim: claim, allocation: pending, pods: sets.New[types.UID]()}
			l.pins[claim.UID] = p
		}
		p.pods.Insert(pod.UID)
		if err := l.claims.SignalClaimPendingAllocation(claim.UID, claim); err != nil {
			return fmt.Errorf("keeping the devices of claim %s: %w", claim.Name, err)
		}
	}
	return nil
}

// shieldPins takes one more share in each pinned claim of a pod, for the stock Unreserve to drop.
func (l *Ledger) shieldPins(pod *v1.Pod) {
	if len(l.pins) == 0 {
		return
	}
	for _, claim := range l.claimsOf(pod) {
		if p := l.pins[claim.UID]; p != nil && l.isPending(p) {
			_ = l.claims.SignalClaimPendingAllocation(claim.UID, claim) // Adding a share cannot fail.
		}
	}
}

func (l *Ledger) isPending(p *pin) bool {
	return l.claims.GetPendingAllocation(p.claim.UID) == p.allocation
}

func (l *Ledger) leavePins(pod *v1.Pod) {
	for uid, p := range l.pins {
		if !p.pods.Has(pod.UID) {
			continue
		}
		p.pods.Delete(pod.UID)
		// A PreBind that succeeds ends the pending allocation, whoever has shares in it.
		if p.left = l.Clock.Now(); !l.isPending(p) {
			delete(l.pins, uid)
		}
	}
}

// pinsMayHaveRefused tells whether an attempt that has just ended may have met a pin that no pod uses.
func (l *Ledger) pinsMayHaveRefused() bool {
	for _, p := range l.pins {
		if len(p.pods) == 0 {
			return true
		}
	}
	return l.Clock.Since(l.unpinned) < 3*time.Second
}

// unpin ends the pins that no pod uses, once the scheduler knows what the API server has of their claims.
func (l *Ledger) unpin(ctx context.Context) (errs error) {
	isIdle := func(p *pin) bool { return len(p.pods) == 0 && l.Clock.Since(p.left) >= writeGrace }
	var idle []*pin
	l.mu.Lock()
	for _, p := range l.pins {
		if isIdle(p) {
			idle = append(idle, p)
		}
	}
	l.mu.Unlock()

	ended := 0
	for _, p := range idle {
		known, err := l.isKnown(ctx, p.claim)
		errs = errors.Join(errs, err)
		l.mu.Lock()
		if uid := p.claim.UID; known && isIdle(p) && l.pins[uid] == p {
			if l.isPending(p) {
				l.claims.MaybeRemoveClaimPendingAllocation(uid, true)
			}
			delete(l.pins, uid)
			ended, l.unpinned = ended+1, l.Clock.Now()
		}
		l.mu.Unlock()
	}
	if ended > 0 || len(idle) == 0 {
		l.wakeWaiters(ctx) // No event tells of devices that were never stored.
	}
	return errs
}

// isKnown tells whether the scheduler has seen any allocation that the API server has for a claim.
func (l *Ledger) isKnown(ctx context.Context, claim *resourceapi.ResourceClaim) (bool, error) {
	stored, err := l.readClaim(ctx, claim)
	if err != nil || stored == nil || stored.Status.Allocation == nil {
		return err == nil, err
	}
	seen, err := l.claims.Get(claim.Namespace, claim.Name)
	return err == nil && !isOlder(seen.ResourceVersion, stored.ResourceVersion), nil
}

// readClaim reads a claim live. It returns nil if the claim is gone.
func (l *Ledger) readClaim(ctx context.Context, claim *resourceapi.ResourceClaim) (*resourceapi.ResourceClaim, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stored, err := l.client.ResourceV1().ResourceClaims(claim.Namespace).Get(ctx, claim.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) || err == nil && stored.UID != claim.UID:
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading claim %s/%s: %w", claim.Namespace, claim.Name, err)
	}
	return stored, nil
}
