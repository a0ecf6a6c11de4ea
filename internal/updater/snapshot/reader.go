package snapshot

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/sysfs"
)

// PodResources is the kubelet's podresources service: a client of it, or the server itself.
type PodResources interface {
	List(context.Context, *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error)
	GetAllocatableResources(context.Context, *api.AllocatableResourcesRequest) (*api.AllocatableResourcesResponse, error)
}

// Reader reads one kubelet's changing state, in the order that Build relies on. It is not safe for
// concurrent use.
type Reader struct {
	PodResources PodResources
	Checkpoints  checkpoint.Store

	inventory inventory
}

// Read fills in what in needs from podresources and the checkpoints; the caller has read the pods. It
// returns ErrUnsettled if the kubelet was at work meanwhile, or if a checkpoint is half written.
func (r *Reader) Read(ctx context.Context, in *Input) error {
	var err error
	if in.Allocatable, err = r.PodResources.GetAllocatableResources(ctx, &api.AllocatableResourcesRequest{}); err != nil {
		return err
	}
	r.Checkpoints.Refresh()
	if in.List, err = r.PodResources.List(ctx, &api.ListPodResourcesRequest{}); err != nil {
		return err
	}
	changed := r.Checkpoints.Refresh()
	in.Checkpoints, err = r.Checkpoints.State()
	r.inventory.update(devicesOf(in.Allocatable.GetDevices()), in.Checkpoints.Devices, time.Now())
	in.SeenDevices = r.inventory.devices

	if err != nil && !in.overdue("a checkpoint cannot be read", lagPatience) {
		return fmt.Errorf("%w: %w", ErrUnsettled, err)
	}
	if doubt := "the checkpoints changed during the scan"; changed && !in.overdue(doubt, totalPatience) {
		return fmt.Errorf("%w: %s", ErrUnsettled, doubt)
	}
	return nil
}

// Snapshot is Read and Build in one call, for a caller that has whole pods and changes nothing meanwhile.
func (r *Reader) Snapshot(ctx context.Context, topology *sysfs.Topology, kubelet nrt.Kubelet, pods []*v1.Pod) (*nrt.Report, error) {
	in := &Input{Topology: topology, Kubelet: kubelet, Pods: make([]*Pod, len(pods))}
	for i, pod := range pods {
		in.Pods[i] = Summarize(pod)
	}
	if err := r.Read(ctx, in); err != nil {
		return nil, err
	}
	return Build(in)
}
