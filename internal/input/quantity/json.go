package quantity

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/api/resource"
)

// guard has the JSON decoder read each resource.Quantity with Parse.
var guard = json.WithUnmarshalers(json.UnmarshalFunc(func(data []byte, q *resource.Quantity) (err error) {
	if string(data) != "null" {
		*q, err = Parse(string(bytes.TrimSpace(bytes.Trim(data, `"`))))
	}
	return err
}))

// Unmarshal decodes JSON into a type that may have resource.Quantity fields, and
// refuses the quantities that Parse refuses. Like the API server, it matches names
// by exact case. It skips unknown fields, and refuses a field that is set twice.
// An error names the field.
func Unmarshal(data []byte, into any) error {
	err := json.Unmarshal(data, into, guard)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && errors.Is(err, jsontext.ErrDuplicateName) {
		return fmt.Errorf("%s: the field is set twice", fieldPath(syntax.JSONPointer))
	}
	wrong, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	path := fieldPath(wrong.JSONPointer)
	switch {
	case wrong.Err == nil:
		return fmt.Errorf("%s: expected %s, found %s", path, typeName(wrong.GoType), kindNames[wrong.JSONKind])
	case wrong.JSONValue != nil:
		return fmt.Errorf("%s: expected %s, found %.64s", path, typeName(wrong.GoType), wrong.JSONValue)
	}
	return fmt.Errorf("%s: %.300s", path, wrong.Err.Error())
}

// fieldPath turns /spec/containers/0/name into spec.containers[0].name.
func fieldPath(pointer jsontext.Pointer) string {
	var path strings.Builder
	for step := range pointer.Tokens() {
		if index, err := strconv.Atoi(step); err == nil {
			fmt.Fprintf(&path, "[%d]", index)
		} else {
			fmt.Fprintf(&path, ".%s", step)
		}
	}
	return fmt.Sprintf("%.500s", strings.TrimPrefix(path.String(), "."))
}

var kindNames = map[jsontext.Kind]string{'{': "object", '[': "array", '"': "string", '0': "number", 't': "bool", 'f': "bool"}

// typeName names a Go type as the author of a JSON file would.
func typeName(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		return "object"
	case reflect.Slice:
		return "array"
	}
	return t.Kind().String()
}
