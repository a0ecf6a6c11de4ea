package feed

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
)

func (f *Feed) watch(ctx context.Context) error {
	nrts, err := f.nrtInformer(ctx)
	if err != nil {
		return err
	}
	core := f.Informers.Core().V1()
	f.relists.stored = core.Pods().Informer().GetStore().LastStoreSyncResourceVersion
	return errors.Join(
		follow(f, nrts,
			func(_, latest *decodedNRT) { f.Cache.SetNRT(latest.nrt) },
			func(last *decodedNRT) { f.Cache.DeleteNRT(last.Name) }),
		follow(f, core.Nodes().Informer(),
			func(_, node *v1.Node) { f.Cache.SetNode(node) },
			func(node *v1.Node) { f.Cache.DeleteNode(node.Name) }),
		f.followPods(f.podChanged, f.podDeleted),
		// With a handler of its own, the fleet never holds up the cache.
		f.followPods(f.Fleet.PodChanged, f.Fleet.PodDeleted),
	)
}

// follow has an informer call changed, with a nil old for a new object, and deleted.
func follow[T toolscache.Object](f *Feed, informer toolscache.SharedIndexInformer, changed func(old, obj T), deleted func(T)) error {
	var none T
	registration, err := toolscache.NewTypedSharedIndexInformer[T](informer).AddTypedEventHandler(toolscache.TypedResourceEventHandlerFuncs[T]{
		AddFunc:    func(obj T) { changed(none, obj) },
		UpdateFunc: changed,
		DeleteFunc: func(d toolscache.DeletedObject[T]) {
			if d.OptionalObj != none {
				deleted(d.OptionalObj)
			}
		},
	})
	if err == nil {
		f.synced = append(f.synced, registration.HasSyncedChecker())
	}
	return err
}

func (f *Feed) followPods(changed func(old, pod *v1.Pod), deleted func(*v1.Pod)) error {
	return follow(f, f.Informers.Core().V1().Pods().Informer(), splitReplacements(changed, deleted), deleted)
}

// splitReplacements wraps a handler of changes. After a gap in the watch, a pod that
// was replaced under its name looks like an update. The handlers see a deletion and a new pod.
func splitReplacements(changed func(old, pod *v1.Pod), deleted func(*v1.Pod)) func(old, pod *v1.Pod) {
	return func(old, pod *v1.Pod) {
		if old != nil && old.UID != pod.UID {
			deleted(old)
			old = nil
		}
		changed(old, pod)
	}
}

func (f *Feed) podChanged(old, pod *v1.Pod) {
	listed := f.relists.isListed(pod.ResourceVersion)
	f.Judge.PodChanged(old, pod, listed)
	if listed {
		f.Cache.SetListedPod(pod)
	} else {
		f.Cache.SetPod(pod)
	}
	if old != nil && old.Spec.NodeName == "" && pod.Spec.NodeName != "" {
		f.Waiting.Forget(pod.UID)
		// The framework tells nobody when a nominated pod goes to another node.
		if nominated := old.Status.NominatedNodeName; nominated != "" && nominated != pod.Spec.NodeName {
			f.Waiting.Retest(nominated)
		}
	}
}

func (f *Feed) podDeleted(pod *v1.Pod) {
	f.relists.isListed(pod.ResourceVersion) // A pod that a list lacks has an old version too.
	f.Waiting.Forget(pod.UID)
	f.Judge.PodDeleted(pod)
	if f.Cache.DeletePod(pod) {
		f.liveReads.Add(departure{pod})
	}
}
