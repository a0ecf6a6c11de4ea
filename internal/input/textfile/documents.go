package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// Documents returns the documents of a YAML or JSON text as JSON, leaving out
// empty ones. It reads them with kubectl's decoder, so they mean what they mean
// to kubectl and the kubelet.
//
// It refuses a YAML key that is set twice, and documents that would take far
// more time or memory to use than their size suggests.
func Documents(text []byte) ([]json.RawMessage, error) {
	return parse(text, guard{mayRepeat: func(string) bool { return false }})
}

// Manifests is Documents for Kubernetes objects. As for kubectl, the last of two equal keys
// counts. A second kind is still refused, since a missing --- would lose an object.
func Manifests(text []byte) ([]json.RawMessage, error) {
	return parse(text, guard{mayRepeat: func(key string) bool { return key != "apiVersion" && key != "kind" }})
}

// LenientDocuments is Documents for a file whose own reader, such as the kubelet
// or nfd-master, takes the last of two equal keys.
func LenientDocuments(text []byte) ([]json.RawMessage, error) {
	return parse(text, guard{mayRepeat: func(string) bool { return true }})
}

// LenientDocument is LenientDocuments for a file that may hold only one. It returns
// nil if the text has nothing but comments and document markers.
func LenientDocument(text []byte) (json.RawMessage, error) {
	documents, err := LenientDocuments(text)
	switch {
	case err != nil || len(documents) == 0:
		return nil, err
	case len(documents) > 1:
		return nil, errors.New("expected one YAML document, and found several")
	}
	return documents[0], nil
}

func parse(text []byte, g guard) ([]json.RawMessage, error) {
	if err := g.check(text); err != nil {
		return nil, err
	}
	var documents []json.RawMessage
	decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
	for number := 1; ; number++ {
		var document json.RawMessage
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return nil, fmt.Errorf("document %d: %.200s", number, err.Error())
		case len(document) == 0 || string(document) == "null":
			continue
		}
		if err := CheckDepth(document); err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
}
