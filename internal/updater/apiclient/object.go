package apiclient

import (
	"context"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// ObjectSpec names an object that the updater keeps, and says how it is taken over from another writer.
type ObjectSpec struct {
	Resource        schema.GroupVersionResource
	Namespace, Name string
	// Fields are the top-level fields that a write replaces, or removes if it lacks them.
	Fields []string
	// Annotations are those that a write replaces, or removes if it lacks them.
	Annotations []string
	// Patchable says that a merge patch replaces each of Fields whole, as it does for lists.
	Patchable bool
}

// Object keeps one object of the node's at the content last given to Publish, and owned by the Node.
// Apart from Run, its methods are not safe for concurrent use.
type Object struct {
	*watcher
	spec     ObjectSpec
	client   *Client
	metadata metadata.ResourceInterface
	dynamic  dynamic.ResourceInterface

	// seen is the version in the watch's latest event since the last write began. watcher.mu guards it.
	seen string

	// content and version are those of the last write, and listsThen is watcher.lists from before it.
	content   map[string]any
	version   string
	listsThen int

	owner []metav1.OwnerReference
	// ownerProblem is the reason, already logged, why there is no owner.
	ownerProblem metav1.StatusReason
	// keepOwner says that the API server does not let us change the object's owner, and warnedOfOwner that
	// this has been logged.
	keepOwner, warnedOfOwner bool
	useUpdate                bool
}

// Object returns the Object for a spec. While Run runs, it calls notify when Watching or
// ModifiedExternally may have changed.
func (c *Client) Object(spec ObjectSpec, notify func()) *Object {
	o := &Object{
		spec: spec, client: c, useUpdate: !spec.Patchable,
		metadata: c.metadata.Resource(spec.Resource).Namespace(spec.Namespace),
		dynamic:  c.dynamic.Resource(spec.Resource).Namespace(spec.Namespace),
	}
	selector := fields.OneTermEqualSelector("metadata.name", spec.Name).String()
	o.watcher = newWatcher(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = selector
			return o.metadata.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = selector
			return o.metadata.Watch(ctx, options)
		},
	}, &metav1.PartialObjectMetadata{}, notify)

	// A deletion has a version like any other change.
	see := func(obj any) {
		if meta, ok := obj.(*metav1.PartialObjectMetadata); ok {
			o.mu.Lock()
			o.seen = meta.ResourceVersion
			o.mu.Unlock()
			notify()
		}
	}
	// This fails only on an informer that has stopped.
	_, _ = o.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: see, UpdateFunc: func(_, obj any) { see(obj) }, DeleteFunc: see})
	return o
}

// ModifiedExternally reports whether someone else may have changed or deleted the object since the last write.
func (o *Object) ModifiedExternally() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	// An older version is an earlier write of ours, which the watch is still delivering. Versions cannot be
	// compared across a new list, because they start over when the server's storage is restored.
	order, err := resourceversion.CompareResourceVersion(o.seen, o.version)
	return o.version != "" && (o.lists != o.listsThen || err == nil && order > 0)
}

// Publish writes obj unless the server is known to have it. It reports whether it wrote. With recheck it
// also writes if the object cannot be watched, and looks again for a Node that was missing.
func (o *Object) Publish(ctx context.Context, obj runtime.Object, recheck bool) (bool, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return false, err
	}
	o.keepOwner = o.keepOwner && !recheck
	watching, _ := o.Watching()
	unsure := o.version == "" || o.ModifiedExternally() || recheck && (!watching || o.ownerProblem == metav1.StatusReasonNotFound)
	if !unsure && reflect.DeepEqual(content, o.content) {
		return false, nil
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// A write that fails may have arrived all the same.
	o.content = nil
	if o.owner == nil && (o.ownerProblem == "" || recheck) {
		if err := o.findOwner(ctx); err != nil {
			return false, err
		}
	}
	o.mu.Lock()
	o.seen, o.listsThen = "", o.lists
	o.mu.Unlock()
	version, err := o.write(ctx, content)
	if err != nil {
		return false, fmt.Errorf("writing %s %s: %w", o.spec.Resource.Resource, o.spec.Name, err)
	}
	o.content, o.version = content, version
	return true, nil
}

// findOwner looks up the Node. Going without an owner is better than not publishing, unless the Node was
// there before: the object has then been collected with it, and must not come back.
func (o *Object) findOwner(ctx context.Context) error {
	node, err := o.client.Node(ctx)
	switch {
	case err == nil:
		o.owner, o.ownerProblem = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}, ""
	case apierrors.IsForbidden(err) || apierrors.IsNotFound(err) && o.owner == nil:
		if reason := apierrors.ReasonForError(err); reason != o.ownerProblem {
			o.ownerProblem = reason
			klog.FromContext(ctx).Info("The object will not be deleted with its Node", "resource", o.spec.Resource.Resource, "err", err)
		}
	default:
		return err
	}
	return nil
}
