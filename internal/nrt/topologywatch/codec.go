package topologywatch

import (
	"github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

// quickCodec decodes watch events and NRTs in one pass each, and leaves lists and
// errors to client-go's codec. That one scans an event's text eight times, which
// adds up to a sixth to the CPU that the scheduler spends on a pod.
type quickCodec struct{ runtime.Serializer }

func newSerializer(scheme *runtime.Scheme) runtime.NegotiatedSerializer {
	info, _ := runtime.SerializerInfoForMediaType(serializer.NewCodecFactory(scheme).SupportedMediaTypes(), runtime.ContentTypeJSON)
	info.Serializer = quickCodec{info.Serializer}
	info.StreamSerializer.Serializer = info.Serializer
	return runtime.NewSimpleNegotiatedSerializer(info)
}

func (c quickCodec) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if event, ok := into.(*metav1.WatchEvent); ok {
		return event, defaults, json.Unmarshal(data, event)
	}
	if obj := new(Object); into == nil && obj.UnmarshalJSON(data) == nil && obj.Kind == objectKind {
		return obj, new(obj.GroupVersionKind()), nil
	}
	return c.Serializer.Decode(data, defaults, into)
}
