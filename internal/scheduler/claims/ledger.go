package claims

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/fit/dra"
	"github.com/numafit/numafit/internal/scheduler/claims/handover"
)

// requestTimeout bounds each request to the API server.
const requestTimeout = 10 * time.Second

// waitingIndex is an index of the pod informer, which has the unbound pods with claims under its own name.
const waitingIndex = "numafit.io/waiting-with-claims"

// LedgerOptions is what a Ledger needs from the rest of the scheduler.
type LedgerOptions struct {
	Clock clock.PassiveClock
	// Handle is that of any profile.
	Handle   fwk.Handle
	Features feature.Features
	// IsOurs tells whether a pod belongs to a profile with the plugin.
	IsOurs func(*v1.Pod) bool
	// MayBeBound tells whether the outcome of a pod's last binding is unknown.
	MayBeBound func(types.UID) bool
	// Released is told of each claim that was taken from a pod.
	Released func(*v1.Pod, *resourceapi.ResourceClaim)
}

// Ledger follows the claims of pods from their reservation until it is certain what the
// API server has stored. It is safe for concurrent use. A nil *Ledger does nothing, for
// a scheduler without DRA.
//
//	pins.go      a device stays taken while a write of its claim may have gone through
//	catchup.go   a new leader allocates nothing until it has seen the old one's writes
//	release.go   a pod that is not being bound gives its devices back
//	gates.go     a pod is told of the devices that it cannot have for a feature gate
type Ledger struct {
	LedgerOptions
	claims   fwk.ResourceClaimTracker
	source   dra.Source
	client   kubernetes.Interface
	pods     toolscache.Indexer
	handover *handover.Handover
	catchUp
	survey survey

	mu sync.Mutex
	// binding has the pods that are between Reserve and the end of their binding cycle.
	binding map[types.UID]bool
	// pins goes by the claim's UID, and holders by the pod's.
	pins    map[types.UID]*pin
	holders map[types.UID]*holder
	// unpinned is when a pin last ended. waiters are the pods that pins may have kept from their devices.
	unpinned time.Time
	waiters  map[string]*v1.Pod
}

// NewLedger must be called before the informers start.
func NewLedger(ctx context.Context, o LedgerOptions) (*Ledger, error) {
	over, err := handover.New(ctx, o.Handle, o.Features)
	if err != nil {
		return nil, err
	}
	manager, informers := o.Handle.SharedDRAManager(), o.Handle.SharedInformerFactory()
	pods := informers.Core().V1().Pods().Informer()
	err = pods.AddIndexers(toolscache.Indexers{waitingIndex: func(obj any) ([]string, error) {
		if pod, ok := obj.(*v1.Pod); ok && pod.Spec.NodeName == "" && hasClaims(pod) {
			return []string{waitingIndex}, nil
		}
		return nil, nil
	}})
	if err != nil {
		return nil, fmt.Errorf("indexing the pods with claims: %w", err)
	}
	return &Ledger{
		LedgerOptions: o, handover: over, claims: manager.ResourceClaims(), source: sourceOf(manager), client: o.Handle.ClientSet(), pods: pods.GetIndexer(),
		catchUp: catchUp{watched: informers.Resource().V1().ResourceClaims().Informer().LastSyncResourceVersion, listed: make(chan struct{})},
		binding: map[types.UID]bool{}, pins: map[types.UID]*pin{}, holders: map[types.UID]*holder{}, waiters: map[string]*v1.Pod{},
	}, nil
}

// Run does the ledger's work until ctx ends. Only the leader may call it.
func (l *Ledger) Run(ctx context.Context) {
	if l == nil || !l.awaitEarlierWrites(ctx) {
		return
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := errors.Join(l.release(ctx), l.unpin(ctx)); err != nil {
			klog.FromContext(ctx).Error(err, "Could not settle some claims, and will try again")
		}
	}, time.Second)
}

var errReleased = errors.New("the devices that the pod held from an earlier attempt are being given back")

// Reserve must come before the stock plugin's. began is when the pod's attempt did.
// Unless that is a pod group's trial, Done must follow.
func (l *Ledger) Reserve(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string, began time.Time) error {
	if l == nil || !hasClaims(pod) {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.shieldPins(pod)
	if state.IsPodGroupSchedulingCycle() {
		l.handover.Straighten(ctx, state, pod, nodeName) // If it fails, so does the stock plugin's Reserve.
		return nil
	}
	if l.holders[pod.UID].releasedSince(began) {
		return errReleased
	}
	l.binding[pod.UID] = true
	return nil
}

// Done ends a pod's binding cycle, however that went.
func (l *Ledger) Done(pod *v1.Pod) {
	if l == nil || !hasClaims(pod) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.binding, pod.UID)
	if h := l.holders[pod.UID]; h != nil {
		h.since, h.refused = l.Clock.Now(), false
	}
	l.leavePins(pod)
}

// Refused notes that an attempt found no node for a pod.
func (l *Ledger) Refused(pod *v1.Pod) {
	if l == nil || !l.source.Uses(pod) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pinsMayHaveRefused() {
		l.waiters[string(pod.UID)] = pod
	}
	if len(l.heldBy(pod)) > 0 {
		l.holder(pod).refused = true
	}
}

func (l *Ledger) wakeWaiters(ctx context.Context) {
	l.mu.Lock()
	waiters := maps.Clone(l.waiters)
	clear(l.waiters)
	l.mu.Unlock()
	if len(waiters) > 0 {
		l.Handle.Activate(klog.FromContext(ctx), waiters)
	}
}

// Concerns tells whether a pod gets DRA devices.
func (l *Ledger) Concerns(pod *v1.Pod) bool { return l != nil && l.source.Uses(pod) }

// HasChoices tells whether any of a pod's claims has a prioritized list.
func (l *Ledger) HasChoices(pod *v1.Pod) bool {
	return l != nil && slices.ContainsFunc(l.claimsOf(pod), func(claim *resourceapi.ResourceClaim) bool {
		return slices.ContainsFunc(claim.Spec.Devices.Requests, func(r resourceapi.DeviceRequest) bool { return len(r.FirstAvailable) > 0 })
	})
}

// DevicesOf returns the devices that a pod's claims have, or are about to get.
func (l *Ledger) DevicesOf(pod *v1.Pod) (devices []resourceapi.DeviceRequestAllocationResult) {
	for _, claim := range l.claimsOf(pod) {
		if allocation := cmp.Or(claim.Status.Allocation, l.claims.GetPendingAllocation(claim.UID)); allocation != nil {
			devices = append(devices, allocation.Devices.Results...)
		}
	}
	return devices
}

func hasClaims(pod *v1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 || pod.Status.ExtendedResourceClaimStatus != nil
}

// claimsOf returns those of a pod's claims that exist, as the scheduler knows them.
func (l *Ledger) claimsOf(pod *v1.Pod) (claims []*resourceapi.ResourceClaim) {
	add := func(name string) {
		if claim, err := l.claims.Get(pod.Namespace, name); err == nil {
			claims = append(claims, claim)
		}
	}
	for i := range pod.Spec.ResourceClaims {
		if name, _, _ := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[i]); name != nil {
			add(*name)
		}
	}
	if made := pod.Status.ExtendedResourceClaimStatus; made != nil {
		add(made.ResourceClaimName)
	}
	return claims
}

// isOlder is false if either resource version is not one.
func isOlder(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}
