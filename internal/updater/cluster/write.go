package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
)

const fieldManager = "numafit-nrt-updater"

// document is an object as JSON, with its metadata apart.
type document struct {
	fields map[string]json.RawMessage
	labels map[string]string
}

func parseDocument(content []byte) (document, error) {
	var d document
	var partial metav1.PartialObjectMetadata
	if err := json.Unmarshal(content, &partial); err != nil {
		return d, err
	}
	d.labels = partial.Labels
	return d, json.Unmarshal(content, &d.fields)
}

func (d document) with(metadata any) ([]byte, error) {
	all := map[string]any{}
	for name, value := range d.fields {
		all[name] = value
	}
	all["metadata"] = metadata
	return json.Marshal(all)
}

// write returns the object's new version. Releases of nfd-topology-updater are granted either patch or
// get and update, so it uses whichever works.
func (o *Object) write(ctx context.Context, content []byte) (version string, err error) {
	d, err := parseDocument(content)
	if err != nil {
		return "", err
	}
	version, err = o.replace(ctx, d, o.useUpdate)
	if apierrors.IsForbidden(err) && o.Patchable {
		otherVersion, otherErr := o.replace(ctx, d, !o.useUpdate)
		if apierrors.IsForbidden(otherErr) {
			return "", fmt.Errorf("the updater needs the right to patch, or to get and update: %w", err)
		}
		version, err, o.useUpdate = otherVersion, otherErr, !o.useUpdate
	}
	if apierrors.IsNotFound(err) {
		return o.create(ctx, d)
	}
	return version, err
}

func (o *Object) replace(ctx context.Context, d document, useUpdate bool) (version string, err error) {
	if !useUpdate {
		return o.patch(ctx, d)
	}
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		version, err = o.update(ctx, d)
		return err
	})
	return version, err
}

func (o *Object) patch(ctx context.Context, d document) (string, error) {
	annotations := map[string]*string{}
	for _, name := range o.StaleAnnotations {
		annotations[name] = nil
	}
	d.fields = maps.Clone(d.fields)
	for _, name := range o.Fields {
		if d.fields[name] == nil {
			d.fields[name] = json.RawMessage("null")
		}
	}
	metadata := map[string]any{"annotations": annotations, "ownerReferences": o.owner}
	if len(d.labels) > 0 {
		metadata["labels"] = d.labels
	}
	body, err := d.with(metadata)
	if err != nil {
		return "", err
	}
	reply, err := o.api.Patch(ctx, o.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
	if err != nil {
		return "", err
	}
	return reply.ResourceVersion, nil
}

func (o *Object) update(ctx context.Context, d document) (string, error) {
	current, err := o.api.Get(ctx, o.Name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	meta := current.ObjectMeta
	meta.OwnerReferences, meta.ManagedFields = o.owner, nil
	for _, name := range o.StaleAnnotations {
		delete(meta.Annotations, name)
	}
	for name, value := range d.labels {
		metav1.SetMetaDataLabel(&meta, name, value)
	}
	return o.send(ctx, o.client.core.Put().Name(o.Name), d, meta)
}

func (o *Object) create(ctx context.Context, d document) (string, error) {
	// The object may have been collected with its Node, and a Node that registers again has a new UID.
	if o.version != "" && o.owner != nil {
		if err := o.findOwner(ctx); err != nil {
			return "", err
		}
	}
	meta := metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name, Labels: d.labels, OwnerReferences: o.owner}
	version, err := o.send(ctx, o.client.core.Post(), d, meta)
	if apierrors.IsNotFound(err) {
		return "", fmt.Errorf("is the CRD %s installed? %w", o.Resource.GroupResource(), err)
	}
	return version, err
}

func (o *Object) send(ctx context.Context, request *rest.Request, d document, meta metav1.ObjectMeta) (string, error) {
	body, err := d.with(meta)
	if err != nil {
		return "", err
	}
	result := request.AbsPath("apis", o.Resource.Group, o.Resource.Version).
		NamespaceIfScoped(o.Namespace, o.Namespace != "").Resource(o.Resource.Resource).Param("fieldManager", fieldManager).
		SetHeader("Accept", runtime.ContentTypeJSON).Body(body).Do(ctx)
	if err := result.Error(); err != nil {
		return "", err
	}
	data, _ := result.Raw() // Its error is the one above, without the server's message.
	var reply metav1.PartialObjectMetadata
	err = json.Unmarshal(data, &reply)
	return reply.ResourceVersion, err
}
