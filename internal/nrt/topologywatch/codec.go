package topologywatch

import (
	"cmp"
	"errors"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

// Custom resources come as JSON, and client-go's codec goes through the text of a
// watch event ten times before it decodes the object. That cost more than
// scheduling a pod does. The codec here reads NRTs with encoding/json/v2, and
// leaves all else, such as an error's Status, to the stock one.

const (
	objectKind = "NodeResourceTopology"
	listKind   = objectKind + "List"
)

func newSerializer(scheme *runtime.Scheme) runtime.NegotiatedSerializer {
	info, _ := runtime.SerializerInfoForMediaType(serializer.NewCodecFactory(scheme).SupportedMediaTypes(), runtime.ContentTypeJSON)
	info.Serializer = objectCodec{info.Serializer}
	info.StreamSerializer = &runtime.StreamSerializerInfo{
		EncodesAsText: true, Serializer: eventCodec{info.StreamSerializer.Serializer}, Framer: framer{info.StreamSerializer.Framer},
	}
	return runtime.NewSimpleNegotiatedSerializer(info)
}

type objectCodec struct{ runtime.Serializer }

func (c objectCodec) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	// Nearly all are NRTs, so the kind is read along with the rest.
	if obj := new(Object); into == nil && obj.UnmarshalJSON(data) == nil {
		switch kind := obj.GroupVersionKind(); obj.Kind {
		case objectKind:
			return obj, &kind, nil
		case listKind:
			all := &list{}
			return all, &kind, json.Unmarshal(data, all, lenient)
		}
	}
	return c.Serializer.Decode(data, defaults, into)
}

type eventCodec struct{ runtime.Serializer }

func (c eventCodec) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if event, ok := into.(*metav1.WatchEvent); ok {
		return event, defaults, json.Unmarshal(data, event, lenient)
	}
	return c.Serializer.Decode(data, defaults, into)
}

// lenient accepts the text that the stock codec does.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

type framer struct{ runtime.Framer }

func (framer) NewFrameReader(r io.ReadCloser) io.ReadCloser {
	return &frameReader{Closer: r, values: jsontext.NewDecoder(r, lenient)}
}

// frameReader reads one JSON value at a time. It returns io.ErrShortBuffer with each part of a value but the last.
type frameReader struct {
	io.Closer
	values *jsontext.Decoder
	unread []byte
}

func (r *frameReader) Read(buffer []byte) (n int, err error) {
	if len(r.unread) == 0 {
		if r.unread, err = r.values.ReadValue(); err != nil {
			// The watcher knows a cut connection only by its bare error, and then resumes with no new list.
			return 0, cmp.Or(errors.Unwrap(err), err)
		}
	}
	n = copy(buffer, r.unread)
	if r.unread = r.unread[n:]; len(r.unread) > 0 {
		return n, io.ErrShortBuffer
	}
	return n, nil
}
