package nrtupdater

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/numafit/numafit/internal/updater/cluster"
	"github.com/numafit/numafit/internal/updater/snapshot"
)

// podView is what the API server says of the node's pods.
type podView struct {
	pods []*snapshot.Pod
	// known is false if it cannot be asked. The object then has counts only.
	known bool
}

func (u *Updater) listPods(ctx context.Context) (podView, error) {
	if u.client == nil {
		return podView{}, nil
	}
	pods, err := u.client.ListPods(ctx, u.options.Namespace)
	if u.doWithoutPods(ctx, err) {
		return podView{}, nil
	}
	return podView{pods, true}, err
}

// watchedPods reports false until there is a view to scan with.
func (u *Updater) watchedPods(ctx context.Context, watch *cluster.Pods) (podView, bool) {
	if watch == nil {
		return podView{}, true
	}
	pods, synced, err := watch.Get()
	view := podView{pods, true}
	if u.doWithoutPods(ctx, err) {
		view, synced, err = podView{}, true, nil
	}
	// A view that is out of date still serves: a scan does not take the API server's word alone.
	_ = u.status.record(ctx, sourcePods, err)
	return view, synced
}

// doWithoutPods reports whether the updater should carry on with counts only, and says so once.
func (u *Updater) doWithoutPods(ctx context.Context, err error) bool {
	const loss = "Publishing counts only, with no list of covered pods"
	switch {
	case apierrors.IsForbidden(err):
		u.status.note(ctx, notePods, loss+": the updater needs the right to list and watch pods", err)
	case err != nil && u.options.Output != nil:
		u.status.note(ctx, notePods, loss, err)
	default:
		u.status.forget(notePods)
		return false
	}
	return true
}
