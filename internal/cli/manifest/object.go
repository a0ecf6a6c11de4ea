package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	kjson "sigs.k8s.io/json"

	"github.com/numafit/numafit/internal/input/quantity"
	"github.com/numafit/numafit/internal/input/textfile"
)

// Object is one Kubernetes object of a file, not yet decoded. It can be decoded
// only until the next object is visited, since its memory is then used again.
type Object struct {
	Kind, Namespace, Name string

	file string
	// position counts the file's objects from 1.
	position int
	// stored is set for an object that comes from an API server.
	stored bool
	data   json.RawMessage
	// lean is set for an object of a large file.
	lean jsonv2.Options
	// templates, if set, counts the pods and templates that were taken from all objects.
	templates *int
}

// Errorf returns an error that names the file and the object.
func (o *Object) Errorf(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	if o.Name == "" {
		return fmt.Errorf("%s: object %d: %w", o.file, o.position, err)
	}
	return fmt.Errorf("%s: %.64s %.253s: %w", o.file, o.Kind, o.Name, err)
}

// Decode fills in a typed object. It skips unknown fields, which a newer
// cluster may have written.
func (o *Object) Decode(into any) error {
	if o.decodeLean(into) {
		return nil
	}
	if _, err := decode(o.data, into); err != nil {
		return o.Errorf("%w", err)
	}
	return nil
}

// decode returns the paths of unknown fields. A field that is given twice is an error.
func decode(data []byte, into any) (unknown []string, err error) {
	if err := textfile.CheckDepth(data); err != nil {
		return nil, err
	}
	strict, err := quantity.UnmarshalStrict(data, into)
	if err != nil {
		return nil, reword(err)
	}
	for _, err := range strict {
		field, ok := errors.AsType[kjson.FieldError](err)
		if !ok || !strings.HasPrefix(err.Error(), "unknown field") {
			return nil, fmt.Errorf("%.300s", err.Error())
		}
		unknown = append(unknown, field.FieldPath())
	}
	return unknown, nil
}

// reword takes Go's type names out of the error for a value of the wrong type.
func reword(err error) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	want := wrong.Type.Kind().String()
	switch wrong.Type.Kind() {
	case reflect.Struct, reflect.Map:
		want = "object"
	case reflect.Slice:
		want = "array"
	}
	return fmt.Errorf("%s: expected %s, found %.64s", wrong.Field, want, wrong.Value)
}
