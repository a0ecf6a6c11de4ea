// Package topologywatch lists and watches NodeResourceTopologies so that one
// unreadable object cannot hide the others.
//
// The CRD's schema lets through values that the Go type does not, such as the
// quantity "1e1.5". With the generated client, a single such object fails every
// list, and the scheduler would never start. One with "1e-999999999" would stall
// the watch for good.
package topologywatch

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/numafit/numafit/internal/input/quantity"
)

const objectKind = "NodeResourceTopology"

// Object is a NodeResourceTopology, or only its metadata if Fault is set.
type Object struct {
	v1alpha2.NodeResourceTopology
	Fault error `json:"-"`
}

// UnmarshalJSON fails only if the metadata cannot be read either.
func (o *Object) UnmarshalJSON(data []byte) error {
	fault := quantity.Unmarshal(data, &o.NodeResourceTopology)
	if fault == nil {
		return nil
	}
	var partial metav1.PartialObjectMetadata
	if err := json.Unmarshal(data, &partial); err != nil {
		return err
	}
	*o = Object{Fault: fault}
	o.TypeMeta, o.ObjectMeta = partial.TypeMeta, partial.ObjectMeta
	return nil
}

// DeepCopyObject implements runtime.Object.
func (o *Object) DeepCopyObject() runtime.Object {
	return &Object{NodeResourceTopology: *o.DeepCopy(), Fault: o.Fault}
}

type list struct {
	metav1.TypeMeta
	metav1.ListMeta `json:"metadata"`
	Items           []Object `json:"items"`
}

func (l *list) DeepCopyObject() runtime.Object {
	clone := &list{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: slices.Clone(l.Items)}
	for i := range clone.Items {
		l.Items[i].DeepCopyInto(&clone.Items[i].NodeResourceTopology)
	}
	return clone
}

// Source returns a source of Objects for an informer or a pager.
func Source(config *rest.Config) (*cache.ListWatch, error) {
	version := v1alpha2.SchemeGroupVersion
	scheme := runtime.NewScheme()
	scheme.AddKnownTypeWithName(version.WithKind(objectKind), &Object{})
	scheme.AddKnownTypeWithName(version.WithKind(objectKind+"List"), &list{})
	metav1.AddToGroupVersion(scheme, version)

	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/apis", &version
	// The scheduler's own client speaks protobuf, which custom resources do not.
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.NegotiatedSerializer = newSerializer(scheme)
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("building a client for NodeResourceTopologies: %w", err)
	}
	// NewListWatchFromClient would overwrite the caller's field selector.
	return cache.NewFilteredListWatchFromClient(client, "noderesourcetopologies", metav1.NamespaceAll, func(*metav1.ListOptions) {}), nil
}
