package manifest

import (
	"bytes"
	"maps"
	"reflect"
	"sync"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/input/quantity"
)

// This file decodes the objects of large files with encoding/json/v2, which is
// several times faster than the API server's decoder and can pass over fields.
// It reports no errors: an object that it cannot decode goes the usual way.

// Unused stands for the fields of one type, which a caller has no use for.
type Unused = *jsonv2.Unmarshalers

// FieldsOfType returns the Unused for all fields of type T.
func FieldsOfType[T any]() Unused {
	return jsonv2.UnmarshalFromFunc(func(d *jsontext.Decoder, _ *T) error {
		_, err := d.ReadValue() // It is faster than SkipValue.
		return err
	})
}

func leanOptions(unused []Unused) jsonv2.Options {
	return jsonv2.WithUnmarshalers(jsonv2.JoinUnmarshalers(
		jsonv2.JoinUnmarshalers(unused...),
		jsonv2.UnmarshalFunc(unmarshalQuantity),
		jsonv2.UnmarshalFunc(unmarshalTime),
		jsonv2.UnmarshalFunc(new(resourceLists).unmarshal),
	))
}

// unmarshalQuantity refuses a quantity that would take very long to parse.
func unmarshalQuantity(data []byte, q *resource.Quantity) (err error) {
	*q, err = quantity.Parse(string(bytes.Trim(data, `"`)))
	return err
}

// unmarshalTime does what Time.UnmarshalJSON does, without a further JSON decoder.
func unmarshalTime(data []byte, t *metav1.Time) error {
	if t.Time.UnmarshalJSON(data) != nil || t.IsZero() {
		return t.UnmarshalJSON(data)
	}
	t.Time = t.Local()
	return nil
}

// resourceLists decodes each distinct text once: a container has five lists, and a
// cluster has few different ones.
type resourceLists struct{ byText sync.Map }

var guardQuantities = jsonv2.WithUnmarshalers(jsonv2.UnmarshalFunc(unmarshalQuantity))

func (r *resourceLists) unmarshal(data []byte, list *v1.ResourceList) error {
	if earlier, found := r.byText.Load(string(data)); found {
		*list = maps.Clone(earlier.(v1.ResourceList))
		return nil
	}
	err := jsonv2.Unmarshal(data, list, guardQuantities)
	if err == nil {
		r.byText.Store(string(data), maps.Clone(*list))
	}
	return err
}

// decodeLean fills in a struct but for the unused fields, or else leaves it empty.
func (o *Object) decodeLean(into any) bool {
	target := reflect.ValueOf(into).Elem()
	if o.lean == nil || target.Kind() != reflect.Struct {
		return false
	}
	if jsonv2.Unmarshal(o.data, into, o.lean) != nil {
		target.SetZero()
		return false
	}
	return true
}

// namedObject returns the object in data, or nil if that is a list, has no name
// or is faulty. It reads no further than the kind and the metadata, which kubectl
// writes first. The decoder is passed in because a new one costs 4 KiB.
func namedObject(decoder *jsontext.Decoder, data []byte, listKind string) *Object {
	decoder.Reset(bytes.NewBuffer(data), anyJSON...)
	if token, _ := decoder.ReadToken(); token.Kind() != '{' {
		return nil
	}
	var h header
	for decoder.PeekKind() == '"' && (h.Kind == "" || h.Metadata == metadata{}) {
		name, err := decoder.ReadToken()
		switch {
		case err != nil:
		case name.String() == "kind":
			err = jsonv2.UnmarshalDecode(decoder, &h.Kind)
		case name.String() == "metadata":
			err = jsonv2.UnmarshalDecode(decoder, &h.Metadata)
		default:
			err = decoder.SkipValue()
		}
		if err != nil {
			return nil
		}
	}
	o := h.object(data, listKind)
	if o.Name == "" || misspelt(o.Kind) || isList(o.Kind) {
		return nil
	}
	return o
}
