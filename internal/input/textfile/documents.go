package textfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

var newline = []byte("\n")

// Documents returns the documents of text as JSON, leaving out empty ones. The
// text is YAML, which means here what it means to kubectl and the kubelet, or
// JSON values one after another.
//
// It refuses a YAML key that is set twice, and documents that would take far
// more time or memory to use than their size suggests. Errors give the line.
func Documents(text []byte) ([]json.RawMessage, error) { return parse(text, guard{}) }

// DocumentsAfter is Documents for a part of a YAML file. Its errors count the lines before that part.
func DocumentsAfter(text []byte, linesBefore int) ([]json.RawMessage, error) {
	return parse(text, guard{linesBefore: linesBefore})
}

// Document is Documents for a file that may hold only one. It returns nil if
// the text has nothing but comments and document markers.
func Document(text []byte) (json.RawMessage, error) { return only(parse(text, guard{})) }

// LenientDocuments is Documents for a file whose own reader, such as the kubelet
// or nfd-master, takes the last of two equal keys.
func LenientDocuments(text []byte) ([]json.RawMessage, error) {
	return parse(text, guard{allowRepeatedKeys: true})
}

// LenientDocument is LenientDocuments for a file that may hold only one.
func LenientDocument(text []byte) (json.RawMessage, error) { return only(LenientDocuments(text)) }

func parse(text []byte, g guard) ([]json.RawMessage, error) {
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("not text in UTF-8, or in UTF-16 with a byte order mark")
	}
	// JSON needs its own parser: YAML has neither streams of values nor the escape \/.
	documents, errJSON := jsonDocuments(text)
	if errJSON == nil || errors.Is(errJSON, errTooDeep) {
		return documents, errJSON
	}
	documents, err := yamlDocuments(text, g)
	if err != nil && utilyaml.IsJSONBuffer(text) {
		return nil, errJSON
	}
	return documents, err
}

func only(documents []json.RawMessage, err error) (json.RawMessage, error) {
	switch {
	case err != nil || len(documents) == 0:
		return nil, err
	case len(documents) > 1:
		return nil, errors.New("expected one YAML document, and found several")
	}
	return documents[0], nil
}

func jsonDocuments(text []byte) ([]json.RawMessage, error) {
	var documents []json.RawMessage
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset-1], newline), err)
		}
		if err != nil {
			return nil, errors.New("the JSON ends too soon")
		}
		if err := CheckDepth(document); err != nil {
			return nil, err
		}
		documents = appendDocument(documents, document)
	}
}

func yamlDocuments(text []byte, g guard) ([]json.RawMessage, error) {
	var documents []json.RawMessage
	g.budget = baseBudget + budgetPerByte*len(text)
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for {
		source, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err == nil {
			err = g.check(source)
		}
		if err != nil {
			return nil, err
		}
		document, err := yaml.YAMLToJSON(source)
		if err != nil {
			return nil, fmt.Errorf("the document at line %d: %.200s", g.linesBefore+1, err.Error())
		}
		documents = appendDocument(documents, document)
		g.linesBefore += bytes.Count(source, newline) + 1 // The reader drops the line of ---.
	}
}

func appendDocument(documents []json.RawMessage, document json.RawMessage) []json.RawMessage {
	if string(document) == "null" {
		return documents
	}
	return append(documents, document)
}
