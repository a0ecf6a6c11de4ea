package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// Target names an object that the updater keeps, and says how it is taken over from another writer.
type Target struct {
	Resource        schema.GroupVersionResource
	Namespace, Name string
	// Fields are the top-level fields that a write replaces, or removes if it lacks them.
	Fields []string
	// StaleAnnotations are removed by every write.
	StaleAnnotations []string
	// Patchable says that a merge patch replaces each of Fields whole, as it does for lists.
	Patchable bool
}

// Object keeps one object of the node's at the content last given to Publish, and owned by the Node.
// Apart from Run, its methods are not safe for concurrent use.
type Object struct {
	watcher
	Target
	client *Client
	api    metadata.ResourceInterface

	// seen is the version of the watch's latest event, and relisted says that it came from a list.
	// watcher.mu guards both.
	seen     string
	relisted bool

	// content and version are those of the last write.
	content []byte
	version string
	owner   []metav1.OwnerReference
	// ownerProblem is the reason, already logged, why there is no owner.
	ownerProblem metav1.StatusReason
	useUpdate    bool
}

// Object returns the keeper of an object. While Run runs, it calls notify when Disturbed may have changed.
func (c *Client) Object(target Target, notify func()) *Object {
	return &Object{
		watcher: newWatcher(notify), Target: target, client: c, useUpdate: !target.Patchable,
		api: c.metadata.Resource(target.Resource).Namespace(target.Namespace),
	}
}

// Run watches the object's metadata until ctx ends.
func (o *Object) Run(ctx context.Context) {
	selector := fields.OneTermEqualSelector("metadata.name", o.Name).String()
	o.run(ctx, &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = selector
			return o.api.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = selector
			return o.api.Watch(ctx, options)
		},
	}, &metav1.PartialObjectMetadata{}, versionStore{o})
}

// Watching reports whether Disturbed can be relied on, or why not. Both are zero until Run has an answer.
func (o *Object) Watching() (bool, error) { return o.health() }

// Disturbed reports whether someone else has changed or deleted the object since the last write.
func (o *Object) Disturbed() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.version == "" || o.seen == o.version {
		return false
	}
	// The watch may still be delivering earlier writes of ours. A list is not compared, because versions
	// start over when the server's storage is restored.
	order, err := resourceversion.CompareResourceVersion(o.seen, o.version)
	return o.relisted || err == nil && order > 0
}

// Publish writes obj unless the server is known to have it. It reports whether it wrote. With recheck it
// also makes up for what it cannot watch: the object, if RBAC forbids that, and a Node that was missing.
func (o *Object) Publish(ctx context.Context, obj any, recheck bool) (bool, error) {
	content, err := json.Marshal(obj)
	if err != nil {
		return false, err
	}
	watching, _ := o.health()
	unsure := o.version == "" || o.Disturbed() || recheck && (!watching || o.ownerProblem == metav1.StatusReasonNotFound)
	if !unsure && bytes.Equal(content, o.content) {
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
	o.seen, o.relisted = "", false
	o.mu.Unlock()
	version, err := o.write(ctx, content)
	if err != nil {
		return false, fmt.Errorf("writing %s %s: %w", o.Resource.Resource, o.Name, err)
	}
	o.content, o.version = content, version
	o.retryNow()
	return true, nil
}

// findOwner looks up the Node. Going without an owner is better than not publishing, unless the Node was
// there before: the object has then been collected with it, and must not come back.
func (o *Object) findOwner(ctx context.Context) error {
	owner, err := o.client.nodeReference(ctx)
	switch {
	case err == nil:
		o.owner, o.ownerProblem = owner, ""
	case apierrors.IsForbidden(err) || apierrors.IsNotFound(err) && o.owner == nil:
		if reason := apierrors.ReasonForError(err); reason != o.ownerProblem {
			o.ownerProblem = reason
			klog.FromContext(ctx).Info("The object will not be deleted with its Node", "resource", o.Resource.Resource, "err", err)
		}
	default:
		return err
	}
	return nil
}

// versionStore receives the reflector's events. A deletion has a version like any other change.
type versionStore struct{ *Object }

func (s versionStore) Add(obj any) error    { return s.Update(obj) }
func (s versionStore) Delete(obj any) error { return s.Update(obj) }
func (versionStore) Resync() error          { return nil }

func (s versionStore) Update(obj any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen, s.relisted = obj.(metav1.Object).GetResourceVersion(), false
	s.notify()
	return nil
}

func (s versionStore) Replace(list []any, _ string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen, s.relisted, s.synced = "", true, true
	if len(list) > 0 {
		s.seen = list[0].(metav1.Object).GetResourceVersion()
	}
	s.notify()
	return nil
}
