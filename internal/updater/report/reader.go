package report

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/sysfs"
)

// ErrListDelayed accompanies ErrConflict when the ListGuard has held back a List call.
var ErrListDelayed = errors.New("waiting to list the kubelet's pods")

// PodResources is the kubelet's podresources service: a client of it, or the server itself.
type PodResources interface {
	List(context.Context, *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error)
	GetAllocatableResources(context.Context, *api.AllocatableResourcesRequest) (*api.AllocatableResourcesResponse, error)
}

// Reader reads one kubelet's changing state, in the order that Build relies on. Only ExpireAllocatable is
// safe for concurrent use.
type Reader struct {
	PodResources PodResources
	Checkpoints  checkpoint.Store
	// Guard may be nil if the kubelet admits no pod during a read.
	Guard *ListGuard
	// AllocatableTTL is how long one reply about allocatable resources may be reused. Pods change far more
	// often than that reply does, so a quick run of scans needs fewer of the kubelet's limited requests.
	AllocatableTTL time.Duration

	allocatable *api.AllocatableResourcesResponse
	// readAt is when allocatable was read, and devicesThen the device checkpoint from just before.
	readAt      time.Time
	devicesThen *checkpoint.Devices
	expired     atomic.Bool
	inventory   inventory
}

// ExpireAllocatable has the next read ask the kubelet what is allocatable.
func (r *Reader) ExpireAllocatable() { r.expired.Store(true) }

// ReadAllocatable is the first half of Read. It reports whether it reused an earlier reply.
func (r *Reader) ReadAllocatable(ctx context.Context, in *Input) (reused bool, err error) {
	// The checkpoint comes first: a device that is in it and not in the reply was then not merely registered in between.
	if _, err := r.Checkpoints.Refresh(); err != nil {
		return false, err
	}
	state, _ := r.Checkpoints.State() // ReadPods deals with the error.
	reused = !r.expired.Swap(false) && state.Devices == r.devicesThen && in.Now.Sub(r.readAt) < r.AllocatableTTL
	if !reused {
		reply, err := r.PodResources.GetAllocatableResources(ctx, &api.AllocatableResourcesRequest{})
		if err != nil {
			r.ExpireAllocatable()
			return false, err
		}
		r.allocatable, r.readAt, r.devicesThen = reply, in.Now, state.Devices
		r.inventory.update(devicesOf(reply.GetDevices()), state.Devices, r.Checkpoints.DevicesAreCurrent(), in.Now)
	}
	in.Allocatable, in.SeenDevices, in.UnlistedDevices = r.allocatable, r.inventory.seen, r.inventory.unlisted
	return reused, nil
}

// ReadPods is the second half of Read. With a Guard it needs the rest of in to be filled in.
func (r *Reader) ReadPods(ctx context.Context, in *Input) error {
	if _, err := r.Checkpoints.Refresh(); err != nil {
		return err
	}
	var unreadable error
	in.Checkpoints, unreadable = r.Checkpoints.State()
	if c := (Conflict{kind: checkpointUnreadable}); unreadable != nil && !in.overdue(c) {
		return fmt.Errorf("%w: %w", ErrConflict, unreadable)
	}

	guarded := r.Guard != nil && !in.CountsOnly
	if guarded {
		b := newBuilder(in)
		in.List = r.Guard.derive(b)
		in.Derived = in.List != nil && unreadable == nil
		if !in.Derived {
			if err := r.Guard.allowList(ctx, b); err != nil {
				return err
			}
		}
	}
	if !in.Derived {
		var err error
		in.List, err = r.PodResources.List(ctx, &api.ListPodResourcesRequest{})
		if err != nil {
			// The next reply may come from a new kubelet.
			r.ExpireAllocatable()
			return err
		}
	}

	changed, err := r.Checkpoints.Refresh()
	if err != nil {
		return err
	}
	if c := (Conflict{kind: checkpointsChanged}); changed && !in.overdue(c) {
		return fmt.Errorf("%w: %s", ErrConflict, c)
	}
	if guarded && !in.Derived {
		r.Guard.verify(newBuilder(in))
	}
	return nil
}

// Read fills in what in needs from podresources and the checkpoints; the caller has read the pods. It
// returns ErrConflict if the kubelet was at work meanwhile, or if a checkpoint is half written.
func (r *Reader) Read(ctx context.Context, in *Input) error {
	if _, err := r.ReadAllocatable(ctx, in); err != nil {
		return err
	}
	return r.ReadPods(ctx, in)
}

// Report is Read and Build in one call, for a caller that has whole pods and changes nothing meanwhile.
func (r *Reader) Report(ctx context.Context, topology *sysfs.Topology, kubelet nrt.Kubelet, pods []*v1.Pod) (*nrt.Report, error) {
	in := &Input{Topology: topology, Kubelet: kubelet, Pods: make([]*Pod, len(pods))}
	for i, pod := range pods {
		in.Pods[i] = Summarize(pod)
	}
	if err := r.Read(ctx, in); err != nil {
		return nil, err
	}
	return Build(in)
}
