package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	kjson "sigs.k8s.io/json"
)

// Object is one Kubernetes object of a file, not yet decoded.
type Object struct {
	APIVersion, Kind, Namespace, Name string

	file string
	node *yaml.Node
}

// appendObjects adds o, or its items if it is a list. The kind and version in
// o are those of the list around it, which the API server's items do not repeat.
func appendObjects(objects []Object, o Object) ([]Object, error) {
	o.APIVersion = cmp.Or(scalar(o.node, "apiVersion"), o.APIVersion)
	o.Kind = cmp.Or(scalar(o.node, "kind"), o.Kind)

	items := o.node
	switch {
	case o.node.Kind == yaml.SequenceNode:
	case o.node.Kind != yaml.MappingNode:
		return nil, o.errorAt(o.node.Line, errors.New("expected a Kubernetes object, as kubectl get -o yaml writes it"))
	case o.Kind == "":
		return nil, o.errorAt(o.node.Line, errors.New("the object has no kind; is the file cut short?"))
	case misspelt(o.Kind):
		return nil, o.errorAt(locate(o.node, "kind"), fmt.Errorf("%.64q is not a kind; check its spelling and case", o.Kind))
	case strings.HasSuffix(o.Kind, "List") && child(o.node, "items") != nil:
		// An alias is not followed here: it could lead back to this list.
		if _, items = entry(o.node, "items"); items.Kind == yaml.AliasNode || items.Kind != yaml.SequenceNode && items.ShortTag() != "!!null" {
			return nil, o.errorAt(items.Line, errors.New("items is not a list"))
		}
	default:
		metadata := child(o.node, "metadata")
		o.Namespace, o.Name = scalar(metadata, "namespace"), cmp.Or(scalar(metadata, "name"), scalar(metadata, "generateName"))
		return append(objects, o), nil
	}

	for _, node := range items.Content {
		item := Object{APIVersion: o.APIVersion, Kind: strings.TrimSuffix(o.Kind, "List"), file: o.file, node: node}
		var err error
		if objects, err = appendObjects(objects, item); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

var kindPattern = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)

// misspelt catches kinds that would otherwise be skipped as of no interest.
func misspelt(kind string) bool {
	return !kindPattern.MatchString(kind) || slices.ContainsFunc([]string{"List", "Node", "NodeResourceTopology", "Pod"},
		func(known string) bool { return kind != known && strings.EqualFold(kind, known) })
}

// Errorf returns an error that names the object and its place.
func (o *Object) Errorf(format string, args ...any) error {
	return o.errorAt(o.node.Line, fmt.Errorf(format, args...))
}

func (o *Object) errorAt(line int, err error) error {
	if o.Name == "" {
		return fmt.Errorf("%s: line %d: %w", o.file, line, err)
	}
	return fmt.Errorf("%s: line %d: %s %s: %w", o.file, line, o.Kind, o.Name, err)
}

// Decode fills in a typed object. It skips unknown fields, which a newer
// cluster may have written.
func (o *Object) Decode(into any) error {
	_, err := o.decode(o.node, into)
	return err
}

// decode returns the paths of unknown fields.
func (o *Object) decode(node *yaml.Node, into any) (unknown []string, err error) {
	if err := o.checkQuantities(node); err != nil {
		return nil, err
	}
	var tree any
	if err := node.Decode(&tree); err != nil {
		return nil, o.errorAt(node.Line, err)
	}
	data, err := json.Marshal(tree)
	if err != nil {
		return nil, o.errorAt(node.Line, err)
	}

	strict, err := kjson.UnmarshalStrict(data, into, kjson.DisallowUnknownFields)
	if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) {
		return nil, o.errorAt(locate(node, wrong.Field), fmt.Errorf("%s: expected %s, found %s", wrong.Field, describeKind(wrong), wrong.Value))
	} else if err != nil {
		return nil, o.errorAt(node.Line, err)
	}
	for _, err := range strict {
		if field := kjson.FieldError(nil); errors.As(err, &field) {
			unknown = append(unknown, field.FieldPath())
		}
	}
	return unknown, nil
}

func describeKind(err *json.UnmarshalTypeError) string {
	switch kind := err.Type.Kind().String(); kind {
	case "struct", "map":
		return "object"
	case "slice":
		return "array"
	default:
		return kind
	}
}

// checkQuantities finds bad quantities ahead of the decoder, whose error says
// neither which one nor where.
func (o *Object) checkQuantities(node *yaml.Node) error {
	for i, value := range node.Content {
		var key string
		if node.Kind == yaml.MappingNode && i%2 == 1 {
			key = node.Content[i-1].Value
		}
		var err error
		switch key {
		case "labels", "annotations", "nodeSelector", "matchLabels", "volumes", "managedFields":
			// The keys below these are the user's own.
		case "limits", "requests", "overhead", "capacity", "allocatable", "available":
			err = o.checkAmounts(key, resolve(value))
		default:
			err = o.checkQuantities(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// hugeExponent matches quantities that take minutes to parse or compare.
var hugeExponent = regexp.MustCompile(`[eE][-+]?\d{3}`)

// checkAmounts takes one quantity, or a map of them.
func (o *Object) checkAmounts(name string, node *yaml.Node) error {
	check := func(name string, value *yaml.Node) error {
		if value.Kind != yaml.ScalarNode || value.ShortTag() == "!!null" {
			return nil
		}
		if text := strings.TrimSpace(value.Value); len(text) <= 64 && !hugeExponent.MatchString(text) {
			if _, err := resource.ParseQuantity(text); err == nil {
				return nil
			}
		}
		return o.errorAt(value.Line, fmt.Errorf("%s: %.64q is not a quantity such as 4, 500m or 2Gi", name, value.Value))
	}
	if node.Kind != yaml.MappingNode {
		return check(name, node)
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		if err := check(node.Content[i].Value, resolve(node.Content[i+1])); err != nil {
			return err
		}
	}
	return nil
}
