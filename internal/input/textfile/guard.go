package textfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

const (
	// maxDepth bounds nesting. The deepest real objects, CRDs that embed a pod
	// template, have about 50 levels.
	maxDepth = 200
	// Each YAML key or value costs its text plus nodeCost, and again for each alias
	// of it. A file may cost baseBudget plus budgetPerByte times its size. Real
	// manifests cost about three times their size.
	nodeCost      = 32
	baseBudget    = 4 << 20
	budgetPerByte = 6
)

var errTooDeep = fmt.Errorf("nested more than %d levels deep", maxDepth)

// guard refuses the YAML that the decoder would accept at too high a cost, or
// misread. The decoder copies out every alias, so that 1 MB can become gigabytes,
// and of two equal keys it silently keeps the last. The YAML library's strict mode
// is no help, since it also refuses a key that overrides one merged in with <<.
type guard struct {
	mayRepeat func(key string) bool
	budget    int
}

// check inspects the text's syntax tree, in which aliases are only pointers.
func (g *guard) check(text []byte) error {
	if bytes.IndexByte(text, 0) >= 0 {
		return errors.New("not text in UTF-8, or in UTF-16 with a byte order mark")
	}
	// The decoder would drop all documents but the first.
	if bytes.Contains(text, []byte("\r---")) {
		return errors.New("lines must end in LF or CRLF")
	}
	var jsonErr error
	if utilyaml.IsJSONBuffer(text) {
		jsonErr = checkJSON(text)
		if jsonErr == nil {
			return nil // JSON has no aliases.
		}
	}
	g.budget = baseBudget + budgetPerByte*len(text)
	// The parser gives no position for an error in its first line, so that line is empty.
	parser := yaml.NewDecoder(io.MultiReader(strings.NewReader("\n"), bytes.NewReader(text)))
	for {
		var document yaml.Node
		err := parser.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return cmp.Or(jsonErr, syntaxError(err, text))
		}
		if err := g.walk(&document, 0); err != nil {
			return err
		}
	}
}

// lineOf returns a node's line in the text, which lacks the parser's empty first line.
func lineOf(node *yaml.Node) int { return node.Line - 1 }

// checkJSON says where the text stops being a series of JSON values.
func checkJSON(text []byte) (err error) {
	values := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true))
	for err == nil {
		err = values.SkipValue()
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.ByteOffset], []byte("\n")), syntax.Err)
	}
	return nil
}

// syntaxError quotes the line that the parser points to and the one before. That
// shows what its messages do not: a tab, a no-break space or a Markdown fence.
func syntaxError(err error, text []byte) error {
	var parsed int
	if _, scanErr := fmt.Sscanf(err.Error(), "yaml: line %d:", &parsed); scanErr != nil {
		return err
	}
	_, cause, _ := strings.Cut(strings.TrimPrefix(err.Error(), "yaml: "), ": ")
	lines := bytes.SplitN(text, []byte("\n"), parsed+1)
	at := min(max(parsed-1, 1), len(lines))
	near := fmt.Sprintf("%.60s", lines[at-1])
	if at > 1 {
		near = fmt.Sprintf("%.60s\n%s", lines[at-2], near)
	}
	return fmt.Errorf("line %d: %s, near %q", at, cause, near)
}

// walk visits a node and all below it.
func (g *guard) walk(node *yaml.Node, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("line %d: %w", lineOf(node), errTooDeep)
	}
	g.budget -= nodeCost + len(node.Value)
	if g.budget < 0 {
		return fmt.Errorf("line %d: too many values or aliases for a file of this size", lineOf(node))
	}
	if node.Kind == yaml.AliasNode {
		return g.walk(node.Alias, depth)
	}
	if node.Kind == yaml.MappingNode {
		if err := g.checkKeys(node); err != nil {
			return err
		}
	}
	for _, child := range node.Content {
		if err := g.walk(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (g *guard) checkKeys(mapping *yaml.Node) error {
	lines := map[string]int{}
	for i := 0; i < len(mapping.Content); i += 2 {
		key := mapping.Content[i]
		if len(key.Content) > 0 {
			return fmt.Errorf("line %d: a key is not plain text; is this a template that has not been rendered?", lineOf(key))
		}
		if first, twice := lines[key.Value]; twice && key.Tag != "!!merge" && !g.mayRepeat(key.Value) {
			hint := ""
			if key.Value == "apiVersion" || key.Value == "kind" {
				hint = "; put a line of --- between documents"
			}
			return fmt.Errorf("line %d: %.64q is already set on line %d%s", lineOf(key), key.Value, first, hint)
		}
		lines[key.Value] = lineOf(key)
	}
	return nil
}

// CheckDepth refuses valid JSON that is nested too deeply. Documents applies it;
// it is exported for JSON that is too large to pass through Documents.
func CheckDepth(document []byte) error {
	depth, inString := 0, false
	for i := 0; i < len(document); i++ {
		switch c := document[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
			if depth > maxDepth {
				return errTooDeep
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return nil
}
