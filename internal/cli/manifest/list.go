package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	kjson "sigs.k8s.io/json"
)

// maxListDepth bounds lists inside lists, since each level is scanned again.
const maxListDepth = 4

// header is what all objects and lists have in common.
type header struct {
	Kind     string          `json:"kind"`
	Metadata metadata        `json:"metadata"`
	Items    json.RawMessage `json:"items"`
}

type metadata struct {
	Namespace    string `json:"namespace"`
	Name         string `json:"name"`
	GenerateName string `json:"generateName"`
	UID          string `json:"uid"`
}

func (h *header) object(data json.RawMessage, listKind string) *Object {
	return &Object{
		Kind:      cmp.Or(h.Kind, strings.TrimSuffix(listKind, "List")),
		Namespace: h.Metadata.Namespace, Name: cmp.Or(h.Metadata.Name, h.Metadata.GenerateName),
		stored: h.Metadata.UID != "", data: data,
	}
}

func isList(kind string) bool { return strings.HasSuffix(kind, "List") && !misspelt(kind) }

func errNotAList(kind string) error {
	return fmt.Errorf("it has items, but %.64q is not a kind of list", kind)
}

// add visits the object in data, or its items if it is a list or an array.
// ListKind is the kind of the list around it: the API server's PodList does not
// repeat "Pod" in each item.
func (f *file) add(data json.RawMessage, listKind string, depth int) error {
	var h header
	var err error
	switch data[0] {
	case '{':
		err = kjson.UnmarshalCaseSensitivePreserveInts(data, &h)
	case '[':
		h.Kind, h.Items = "List", data
	default:
		err = errors.New("expected a Kubernetes object, as kubectl get -o yaml writes it")
	}
	o := h.object(data, listKind)
	o.file, o.position = f.name, f.position+1
	switch {
	case err != nil:
		return o.Errorf("%w", reword(err))
	case o.Kind == "":
		return o.Errorf("the object has no kind; is the file cut short?")
	case misspelt(o.Kind):
		return o.Errorf("%.64q is not a kind; check its spelling and case", o.Kind)
	case !isList(o.Kind) || h.Items == nil:
		return f.keep(func() error { return f.decode(o)() })
	case depth == maxListDepth:
		return o.Errorf("lists are nested more than %d deep", maxListDepth)
	}

	var items []json.RawMessage
	if json.Unmarshal(h.Items, &items) != nil {
		return o.Errorf("items is not a list")
	}
	for _, item := range items {
		if err := f.add(item, o.Kind, depth+1); err != nil {
			return err
		}
	}
	return nil
}

var kindPattern = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)

// misspelt catches kinds that would otherwise be skipped as of no interest.
func misspelt(kind string) bool {
	return !kindPattern.MatchString(kind) || slices.ContainsFunc([]string{"List", "Node", "NodeResourceTopology", "Pod"},
		func(known string) bool { return kind != known && strings.EqualFold(kind, known) })
}
