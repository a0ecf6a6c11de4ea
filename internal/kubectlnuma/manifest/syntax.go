package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file turns YAML and JSON into one kind of tree, which knows its lines.

// parseDocuments returns the documents that are not empty.
func parseDocuments(text []byte) ([]*yaml.Node, error) {
	documents, err := parseEither(text)
	if err != nil {
		return nil, err
	}
	for _, document := range documents {
		if err := normalize(document); err != nil {
			return nil, err
		}
	}
	return documents, nil
}

func parseEither(text []byte) ([]*yaml.Node, error) {
	if trimmed := bytes.TrimSpace(text); len(trimmed) == 0 || (trimmed[0] != '{' && trimmed[0] != '[') {
		return parseYAML(text)
	}
	documents, errJSON := parseJSON(text)
	if errJSON == nil {
		return documents, nil
	}
	// YAML can start with a bracket too, but JSON is the likelier intent.
	if documents, err := parseYAML(text); err == nil {
		return documents, nil
	}
	return nil, errJSON
}

func parseYAML(text []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, describeYAMLError(text, err)
		}
		if root := document.Content[0]; root.ShortTag() != "!!null" {
			documents = append(documents, root)
		}
	}
}

// yamlSlips are causes that the parser's own errors do not point to.
var yamlSlips = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown code fence"},
	{regexp.MustCompile(`(?m)^ *\t[ \t]*\S`), "is indented with a tab, and YAML needs spaces"},
	{regexp.MustCompile(`(?m)(^ *|:)\x{a0}`), "has a no-break space"},
	{regexp.MustCompile(`(?m)^ *(//|/\*)`), "has a comment of a kind that neither YAML nor JSON allows"},
}

func describeYAMLError(text []byte, err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	for _, slip := range yamlSlips {
		if at := slip.pattern.FindIndex(text); at != nil {
			return fmt.Errorf("%s (line %d %s)", message, 1+bytes.Count(text[:at[0]], []byte("\n")), slip.cause)
		}
	}
	return errors.New(message)
}

// parseJSON reads any number of values, one after another.
func parseJSON(text []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	p := jsonParser{text: text, line: 1}
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		// Checking the whole value first bounds its depth.
		var raw json.RawMessage
		err := decoder.Decode(&raw)
		var syntax *json.SyntaxError
		switch {
		case errors.Is(err, io.EOF):
			return documents, nil
		case errors.As(err, &syntax):
			return nil, fmt.Errorf("line %d: %w", p.lineAt(int(syntax.Offset)-1), err)
		case err != nil:
			return nil, fmt.Errorf("line %d: the JSON ends too soon", p.lineAt(len(bytes.TrimRight(text, " \t\n"))))
		}
		p.start, p.tokens = int(decoder.InputOffset())-len(raw), json.NewDecoder(bytes.NewReader(raw))
		p.tokens.UseNumber()
		document, err := p.value()
		if err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
}

type jsonParser struct {
	text         []byte
	tokens       *json.Decoder // of the value that begins at start
	start        int
	offset, line int // how far lines have been counted
}

func (p *jsonParser) lineAt(offset int) int {
	if offset > p.offset {
		p.line += bytes.Count(p.text[p.offset:offset], []byte("\n"))
		p.offset = offset
	}
	return p.line
}

func (p *jsonParser) value() (*yaml.Node, error) {
	token, err := p.tokens.Token()
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.lineAt(p.start + int(p.tokens.InputOffset()))}
	switch token := token.(type) {
	case string:
		node.Value, node.Style = token, yaml.DoubleQuotedStyle
	case json.Number:
		node.Value = token.String()
	case bool:
		node.Value = strconv.FormatBool(token)
	case json.Delim:
		if node.Kind = yaml.MappingNode; token == '[' {
			node.Kind = yaml.SequenceNode
		}
		for p.tokens.More() {
			child, err := p.value()
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = p.tokens.Token()
	}
	return node, err
}

// normalize makes a tree mean what it means to kubectl, which reads YAML 1.1,
// and refuses a key that would silently replace another.
func normalize(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode && node.Style == 0 {
		switch node.Value {
		case "yes", "Yes", "YES", "on", "On", "ON":
			node.Tag, node.Value = "!!bool", "true"
		case "no", "No", "NO", "off", "Off", "OFF":
			node.Tag, node.Value = "!!bool", "false"
		}
		if node.Tag == "!!timestamp" {
			node.Tag = "!!str"
		}
	}
	seen := map[string]int{}
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; !isKey {
			if err := normalize(child); err != nil {
				return err
			}
			continue
		}
		if child.Kind != yaml.ScalarNode {
			return fmt.Errorf("line %d: a key is not plain text; is this a template that has not been rendered?", child.Line)
		}
		if first, twice := seen[child.Value]; twice {
			hint := ""
			if child.Value == "apiVersion" || child.Value == "kind" {
				hint = "; put a line of --- between documents"
			}
			return fmt.Errorf("line %d: %q is already set on line %d%s", child.Line, child.Value, first, hint)
		}
		if seen[child.Value] = child.Line; child.Tag != "!!merge" {
			child.Tag = "!!str"
		}
	}
	return nil
}

// entry returns a key of a mapping and its value, or nils.
func entry(node *yaml.Node, name string) (key, value *yaml.Node) {
	if node = resolve(node); node == nil || node.Kind != yaml.MappingNode {
		return nil, nil
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		if node.Content[i].Value == name {
			return node.Content[i], node.Content[i+1]
		}
	}
	return nil, nil
}

// child returns the value of a key, or nil.
func child(node *yaml.Node, key string) *yaml.Node {
	_, value := entry(node, key)
	return resolve(value)
}

func resolve(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// scalar returns the text of a key's value, or "".
func scalar(node *yaml.Node, key string) string {
	if value := child(node, key); value != nil && value.Kind == yaml.ScalarNode && value.ShortTag() != "!!null" {
		return value.Value
	}
	return ""
}

// locate returns the line of a path such as spec.containers[0].name, or of as
// much of it as the tree has.
func locate(node *yaml.Node, path string) int {
	line := node.Line
	for _, step := range strings.FieldsFunc(path, func(r rune) bool { return r == '.' || r == '[' || r == ']' }) {
		if i, err := strconv.Atoi(step); err == nil && node.Kind == yaml.SequenceNode && i >= 0 && i < len(node.Content) {
			node = resolve(node.Content[i])
			line = node.Line
			continue
		}
		key, value := entry(node, step)
		if key == nil {
			break
		}
		node, line = resolve(value), key.Line
	}
	return line
}
