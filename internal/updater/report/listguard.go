package report

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/numafit/numafit/internal/model/podinfo"
)

// ListGuard keeps the updater's podresources List calls from harming the node.
//
// List is not read-only. If a pod with devices has ended, it has the device manager rebuild its set of
// allocated devices from the finished allocations (UpdateAllocatedDevices in
// pkg/kubelet/cm/devicemanager/manager.go). That drops a device for which the plugin's Allocate call is still
// running, and the kubelet then gives the device to a second pod (kubernetes/kubernetes#137534).
//
// So on a node with a device plugin the guard does two things:
//
//  1. While the pod watch accounts for every checkpoint entry, it derives the reply from those two, and List
//     is not called at all. So the admission and the end of an ordinary pod cause no call.
//  2. Otherwise it delays List while a pod may be getting its devices. As the watch can lag, it asks the API
//     server for such pods just before the call.
type ListGuard struct {
	// PendingPods reads the node's Pending pods from the API server, bypassing the watch.
	PendingPods func(context.Context) ([]*Pod, error)

	// verified says that the last real List had exactly the live pods of the watch. Until one has, a
	// checkpoint entry may belong to a pod that only the kubelet knows.
	verified bool
	// ended has the UIDs in the checkpoints whose pods are known to have ended.
	ended sets.Set[types.UID]
}

// NoteEnded tells the guard of pods that were deleted in a terminal phase, which a scan may not have seen.
func (g *ListGuard) NoteEnded(uids ...types.UID) {
	if g.ended == nil {
		g.ended = sets.New[types.UID]()
	}
	g.ended.Insert(uids...)
}

// derive returns what List would answer, or nil if the checkpoints and the watch cannot tell.
func (g *ListGuard) derive(b *builder) *api.ListPodResourcesResponse {
	live := sets.New[types.UID]()
	for _, pod := range b.Pods {
		if pod.ended {
			g.NoteEnded(pod.uid)
		} else {
			live.Insert(pod.uid)
		}
	}
	// A static pod can come back under the same UID.
	maps.DeleteFunc(g.ended, func(uid types.UID, _ sets.Empty) bool { return b.entries[uid] == nil || live.Has(uid) })
	if !g.verified || b.Restarting || b.Namespace != "" || b.Checkpoints.Devices == nil || !b.hasDevicePlugins() {
		return nil
	}
	for uid := range b.entries {
		if !live.Has(uid) && !g.ended.Has(uid) {
			return nil // A pod that was deleted by force, or that the watch has not delivered.
		}
	}
	list := &api.ListPodResourcesResponse{}
	for _, pod := range b.Pods {
		held := b.entries[pod.uid]
		switch {
		case pod.ended || !pod.admitted && held.empty():
		case pod.admitted && b.completeness(pod, held) == partial:
			return nil // Most likely it has ended, and the kubelet has purged its entries.
		default:
			list.PodResources = append(list.PodResources, listingOf(pod, held))
		}
	}
	return list
}

// verify compares the reply of a real List with the watch. If they have the same live pods, every other
// checkpoint entry is that of a pod which has ended.
func (g *ListGuard) verify(b *builder) {
	g.verified = false
	unlisted, ended := b.podsByName(), sets.KeySet(b.entries)
	for _, listed := range b.List.GetPodResources() {
		pod := unlisted[listedName(listed)]
		if pod == nil || !b.agree(listedHoldings(listed), b.entries[pod.uid]) && !pod.ended {
			return
		}
		delete(unlisted, pod.name)
		if !pod.ended {
			ended.Delete(pod.uid)
		} else if held := listedHoldings(listed); !held.empty() && !b.agree(held, b.entries[pod.uid]) && b.findEntry(held) != "" {
			return // This is a later pod of the same name.
		}
	}
	for _, pod := range unlisted {
		if !pod.ended && (pod.admitted || !b.entries[pod.uid].empty()) {
			return
		}
	}
	g.verified, g.ended = true, ended
}

// allowList returns ErrConflict if a List could disturb an allocation now.
func (g *ListGuard) allowList(ctx context.Context, b *builder) error {
	if !b.hasDevicePlugins() {
		return nil
	}
	if err := b.checkNoDeviceAdmission(b.Pods); err != nil {
		return err
	}
	pending, err := g.PendingPods(ctx)
	if c := (Conflict{kind: deviceAdmissionUnknown}); err != nil && !b.overdue(c) {
		return fmt.Errorf("%w: %w: %s: %w", ErrConflict, ErrListDelayed, c, err)
	}
	return b.checkNoDeviceAdmission(pending)
}

func (b *builder) checkNoDeviceAdmission(pods []*Pod) error {
	var err error
	// Every such pod is visited, so that their timers run together.
	for _, pod := range pods {
		if c := pod.conflict(deviceAdmission); b.awaitsDevices(pod) && !b.overdue(c) {
			err = fmt.Errorf("%w: %w: %s", ErrConflict, ErrListDelayed, c)
		}
	}
	return err
}

// awaitsDevices reports whether a device plugin's Allocate call for the pod may be running or about to run.
// The kubelet writes the device checkpoint after each container's calls.
func (b *builder) awaitsDevices(pod *Pod) bool {
	if pod.admitted || pod.ended {
		return false
	}
	return slices.ContainsFunc(pod.containers, func(c podinfo.Container) bool {
		return slices.ContainsFunc(c.Requests, func(r podinfo.Request) bool {
			return r.Kind == podinfo.Device && b.hasPlugin(r.Name) && b.entries[pod.uid][c.Name].deviceCount(r.Name) < b.fromPlugin(r)
		})
	})
}
