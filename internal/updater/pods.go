package updater

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/numafit/numafit/internal/updater/apiclient"
	"github.com/numafit/numafit/internal/updater/report"
)

// apiPods is what the API server says of the node's pods.
type apiPods struct {
	pods []*report.Pod
	// known is false if it cannot be asked. The object then has counts only.
	known bool
}

// listPods reads the pods with one request.
func (s *scanner) listPods(ctx context.Context) (apiPods, error) {
	if s.api == nil {
		return apiPods{}, nil
	}
	pods, err := s.api.ListPods(ctx, s.options.Namespace)
	if s.doWithoutPods(ctx, err) {
		return apiPods{}, nil
	}
	return apiPods{pods, true}, err
}

// watchedPods reads the pods from a watch, which is nil without a cluster. It reports false until the watch
// has synced.
func (s *scanner) watchedPods(ctx context.Context, watch func() (apiclient.WatchedPods, error)) (apiPods, bool) {
	if watch == nil {
		return apiPods{}, true
	}
	watched, err := watch()
	if s.doWithoutPods(ctx, err) {
		_ = s.status.record(ctx, sourcePods, nil)
		return apiPods{}, true
	}
	s.reader.Guard.NoteEnded(watched.Ended...)
	// Pods from a watch that is down are still usable, because a scan checks them against the kubelet's own state.
	_ = s.status.record(ctx, sourcePods, err)
	return apiPods{watched.Pods, true}, watched.Synced
}

// doWithoutPods reports whether the updater should carry on with counts only, and says so once.
func (s *scanner) doWithoutPods(ctx context.Context, err error) bool {
	const loss = "Publishing counts only, with no list of pods"
	switch {
	case apierrors.IsForbidden(err):
		s.status.logOnce(ctx, topicPods, loss+": the updater needs the right to list and watch pods", err)
	case err != nil && s.options.Output != nil:
		s.status.logOnce(ctx, topicPods, loss, err)
	default:
		s.status.forget(topicPods)
		return false
	}
	return true
}
