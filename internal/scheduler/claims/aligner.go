// Package claims is the scheduler's part in a pod's DRA claims.
//
// An [Aligner] keeps a pod's devices beside its CPUs or each other, with the answers of package dra.
// The [Ledger] sees to it that no device is given twice, and that none stays with a pod
// that is not going to run.
package claims

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/dynamic-resource-allocation/structured"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"

	"github.com/numafit/numafit/apis/config"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/fit/dra"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/scheduler/claims/handover"
)

// Aligner is a profile's means to keep DRA devices beside CPUs. A nil *Aligner concerns no pod.
type Aligner struct {
	devices  *dra.Aligner
	manager  fwk.SharedDRAManager
	source   dra.Source
	handover *handover.Handover
	// require makes every pod strict.
	require bool
}

// NewAligner returns nil if the profile ignores claims.
func NewAligner(ctx context.Context, args *config.Claims, handle fwk.Handle) (*Aligner, error) {
	features, manager := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate), handle.SharedDRAManager()
	if args.Alignment == config.ClaimAlignmentIgnore || !features.EnableDynamicResourceAllocation || manager == nil {
		return nil, nil
	}
	over, err := handover.New(ctx, handle, features)
	if err != nil {
		return nil, fmt.Errorf("cannot align DRA devices; set args.claims.alignment to %s: %w", config.ClaimAlignmentIgnore, err)
	}
	return &Aligner{
		devices: dra.NewAligner(args.ZoneAttributes, dynamicresources.AllocatorFeatures(features)),
		manager: manager, source: sourceOf(manager), handover: over, require: args.Alignment == config.ClaimAlignmentRequire,
	}, nil
}

// sourceOf counts a claim as allocated as soon as another pod has reserved its devices.
func sourceOf(manager fwk.SharedDRAManager) dra.Source {
	claims := manager.ResourceClaims()
	return dra.Source{
		ClassFor: manager.DeviceClassResolver().GetDeviceClass,
		Claim: func(namespace, name string) (*resourceapi.ResourceClaim, error) {
			claim, err := claims.Get(namespace, name)
			if err != nil {
				return nil, err
			}
			if pending := claims.GetPendingAllocation(claim.UID); pending != nil {
				claim = claim.DeepCopy()
				claim.Status.Allocation = pending
			}
			return claim, nil
		},
	}
}

// Concerns tells whether a pod may have claimed devices.
func (a *Aligner) Concerns(pod *v1.Pod, signature *fit.Signature) bool {
	return a != nil && signature != nil && a.source.Uses(pod)
}

// Insists tells whether a pod waits rather than run apart from its devices.
func (a *Aligner) Insists(pod *v1.Pod, signature *fit.Signature) bool {
	return a.Concerns(pod, signature) && (a.require || signature.MinAlignment != numa.Split)
}

// Read returns a pod's claims for one attempt, or nil if it has nothing to align.
func (a *Aligner) Read(ctx context.Context, pod *v1.Pod, signature *fit.Signature) (*Pod, error) {
	if !a.Concerns(pod, signature) {
		return nil, nil
	}
	request, err := a.source.RequestOf(pod)
	if err != nil {
		return nil, err
	}
	var allocated *structured.AllocatedState
	// It fails if a claim changes while it reads.
	err = wait.PollUntilContextTimeout(ctx, time.Microsecond, time.Second, true, func(context.Context) (bool, error) {
		allocated, _ = a.manager.ResourceClaims().GatherAllocatedState()
		return allocated != nil, nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading which devices are allocated: %w", err)
	}
	inventory, err := a.inventory(*allocated)
	if err != nil {
		return nil, err
	}
	return &Pod{aligner: a, pod: pod, request: request, inventory: inventory, strict: a.Insists(pod, signature)}, nil
}

func (a *Aligner) inventory(allocated structured.AllocatedState) (*dra.Inventory, error) {
	slices, err := a.manager.ResourceSlices().ListWithDeviceTaintRules()
	if err != nil {
		return nil, fmt.Errorf("listing ResourceSlices: %w", err)
	}
	return a.devices.Inventory(slices, a.manager.DeviceClasses(), allocated), nil
}
