package quantity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	kjson "sigs.k8s.io/json"
)

// Unmarshal decodes JSON into a type that has resource.Quantity fields, with
// the API server's case-sensitive decoder. It refuses the quantities that Parse
// refuses, and names the field of a bad one. Unknown fields are skipped.
func Unmarshal(data []byte, into any) error {
	return guarded(data, into, func() error { return kjson.UnmarshalCaseSensitivePreserveInts(data, into) })
}

// UnmarshalStrict is Unmarshal that also returns the fields that are unknown or
// given twice, each as a sigs.k8s.io/json.FieldError.
func UnmarshalStrict(data []byte, into any) (strict []error, err error) {
	err = guarded(data, into, func() (err error) {
		strict, err = kjson.UnmarshalStrict(data, into)
		return err
	})
	return strict, err
}

// guarded runs decode if that is safe. Finding the quantities in data costs
// more than decoding it, so that is done only if some word is out of range (it
// may be a commit hash in a label), or to say which quantity the decoder refused.
func guarded(data []byte, into any, decode func() error) error {
	find := func() error {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		return check(decoder, reflect.TypeOf(into), "")
	}
	if hasWordOutOfRange(data) {
		if err := find(); err != nil {
			return err
		}
	}
	err := decode()
	if errors.Is(err, resource.ErrFormatWrong) || errors.Is(err, resource.ErrNumeric) || errors.Is(err, resource.ErrSuffix) {
		if named := find(); named != nil {
			return named
		}
	}
	return err
}

// hasWordOutOfRange need not undo JSON's escapes, since Quantity.UnmarshalJSON
// does not either.
func hasWordOutOfRange(data []byte) bool {
	endsWord := func(r rune) bool {
		return (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && r != '+' && r != '-' && r != '.'
	}
	for word := range bytes.FieldsFuncSeq(data, endsWord) {
		if outOfRange(word) {
			return true
		}
	}
	return false
}

// check reads the next JSON value, which is at path and would be decoded into a
// t, and parses each quantity in it. A nil t stands for an unknown field.
func check(decoder *json.Decoder, t reflect.Type, path string) error {
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t == reflect.TypeFor[resource.Quantity]() {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); err != nil || t == nil || string(raw) == "null" {
			return err
		}
		if _, err := Parse(strings.TrimSpace(strings.Trim(string(raw), `"`))); err != nil {
			return fmt.Errorf("%s: %w", strings.TrimPrefix(path, "."), err)
		}
		return nil
	}

	opening, err := decoder.Token()
	if _, nested := opening.(json.Delim); !nested {
		return err
	}
	for i := 0; decoder.More(); i++ {
		key, step := "", fmt.Sprintf("[%d]", i)
		if opening == json.Delim('{') {
			token, err := decoder.Token()
			if err != nil {
				return err
			}
			key, _ = token.(string)
			step = fmt.Sprintf(".%.317s", key) // No valid resource name is longer.
		}
		if err := check(decoder, member(t, key), path+step); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

// member returns the type of t's elements, or of its field with that JSON name.
// It returns nil if there is none.
func member(t reflect.Type, name string) reflect.Type {
	switch t.Kind() {
	case reflect.Map, reflect.Slice, reflect.Array:
		return t.Elem()
	case reflect.Pointer:
		return member(t.Elem(), name)
	case reflect.Struct:
		for field := range t.Fields() {
			switch tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
			case tag == "" && field.Anonymous:
				if found := member(field.Type, name); found != nil {
					return found
				}
			case tag == name && tag != "", tag == "" && field.Name == name:
				return field.Type
			}
		}
	}
	return nil
}
