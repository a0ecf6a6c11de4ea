package apiclient

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
)

// The API server answers Forbidden for a missing right and for a refusal by admission alike. Only the
// message tells them apart.
var missingRight = regexp.MustCompile(`cannot \w+ resource`)

func lacksRight(err error) bool {
	return apierrors.IsForbidden(err) && missingRight.MatchString(err.Error())
}

// ownerIsProtected recognises the admission plugin OwnerReferencesPermissionEnforcement, which OpenShift enables.
func ownerIsProtected(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot set an ownerRef")
}

// write returns the object's new version.
func (o *Object) write(ctx context.Context, content map[string]any) (version string, err error) {
	want := &unstructured.Unstructured{Object: content}
	version, err = o.replace(ctx, want)
	if ownerIsProtected(err) {
		if !o.warnedOfOwner {
			klog.FromContext(ctx).Info("The object keeps its present owner: to change that, the updater needs the right to delete "+o.spec.Resource.Resource, "err", err)
		}
		o.keepOwner, o.warnedOfOwner = true, true
		version, err = o.replace(ctx, want)
	}
	if apierrors.IsNotFound(err) {
		return o.create(ctx, want.DeepCopy())
	}
	return version, err
}

// replace overwrites the object. Releases of nfd-topology-updater are granted either patch, or get and
// update, so it uses whichever works.
func (o *Object) replace(ctx context.Context, want *unstructured.Unstructured) (string, error) {
	first, second := o.patch, o.update
	if o.useUpdate {
		first, second = second, first
	}
	version, err := first(ctx, want)
	if !lacksRight(err) || !o.spec.Patchable {
		return version, err
	}
	version, secondErr := second(ctx, want)
	if lacksRight(secondErr) {
		return "", fmt.Errorf("the updater needs the right to patch, or to get and update: %w", err)
	}
	o.useUpdate = !o.useUpdate
	return version, secondErr
}

func (o *Object) patch(ctx context.Context, want *unstructured.Unstructured) (string, error) {
	annotations := map[string]*string{}
	for _, name := range o.spec.Annotations {
		annotations[name] = nil
	}
	for name, value := range want.GetAnnotations() {
		annotations[name] = &value
	}
	metadata := map[string]any{"annotations": annotations}
	if !o.keepOwner {
		metadata["ownerReferences"] = o.owner
	}
	patch := map[string]any{"metadata": metadata}
	for _, name := range o.spec.Fields {
		patch[name] = want.Object[name]
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return "", err
	}
	reply, err := o.metadata.Patch(ctx, o.spec.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: component})
	if err != nil {
		return "", err
	}
	return reply.ResourceVersion, nil
}

func (o *Object) update(ctx context.Context, want *unstructured.Unstructured) (version string, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		current, err := o.metadata.Get(ctx, o.spec.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		meta := current.ObjectMeta
		for _, name := range o.spec.Annotations {
			delete(meta.Annotations, name)
		}
		meta.Annotations = labels.Merge(meta.Annotations, want.GetAnnotations())
		meta.Labels, meta.ManagedFields = labels.Merge(meta.Labels, want.GetLabels()), nil
		if !o.keepOwner {
			meta.OwnerReferences = o.owner
		}
		next := &unstructured.Unstructured{Object: maps.Clone(want.Object)}
		next.Object["metadata"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&meta)
		if err != nil {
			return err
		}
		next, err = o.dynamic.Update(ctx, next, metav1.UpdateOptions{FieldManager: component})
		if err == nil {
			version = next.GetResourceVersion()
		}
		return err
	})
	return version, err
}

func (o *Object) create(ctx context.Context, want *unstructured.Unstructured) (string, error) {
	// The object may have been collected with its Node, and a Node that registers again has a new UID.
	if o.version != "" && o.owner != nil {
		if err := o.findOwner(ctx); err != nil {
			return "", err
		}
	}
	want.SetOwnerReferences(o.owner)
	created, err := o.dynamic.Create(ctx, want, metav1.CreateOptions{FieldManager: component})
	if apierrors.IsNotFound(err) {
		return "", fmt.Errorf("is the CRD %s installed? %w", o.spec.Resource.GroupResource(), err)
	} else if err != nil {
		return "", err
	}
	return created.GetResourceVersion(), nil
}
