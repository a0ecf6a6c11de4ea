package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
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

// guard inspects the YAML documents of one file before they are converted to
// JSON. The conversion copies out every alias, so that 1 MB can become
// gigabytes, and of two equal keys it keeps the last in silence. Its strict mode
// is no help, since it also refuses a key that overrides one merged in with <<.
type guard struct {
	allowRepeatedKeys bool
	budget            int
	// linesBefore is how many of the file's lines come before the current document.
	linesBefore int
}

// line turns the parser's line into the file's. The parser is given an empty
// line ahead of each document, since it reports no position in its first line.
func (g *guard) line(parsed int) int { return g.linesBefore + parsed - 1 }

// check parses one document into a tree, in which aliases are only pointers.
func (g *guard) check(source []byte) error {
	decoder := yaml.NewDecoder(io.MultiReader(bytes.NewReader(newline), bytes.NewReader(source)))
	var document, next yaml.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return g.syntaxError(err, source)
	}
	// The conversion would ignore anything that follows the first document.
	if err := decoder.Decode(&next); err == nil {
		return fmt.Errorf("line %d: documents must be separated by a line of --- that ends in LF or CRLF", g.line(next.Line))
	} else if !errors.Is(err, io.EOF) {
		return g.syntaxError(err, source)
	}
	return g.walk(&document, 0)
}

// syntaxError quotes the line that the parser points to and the one before. That
// shows what its messages do not: a tab, a no-break space or a Markdown fence.
func (g *guard) syntaxError(err error, source []byte) error {
	var parsed int
	if _, scanErr := fmt.Sscanf(err.Error(), "yaml: line %d:", &parsed); scanErr != nil {
		return err
	}
	_, cause, _ := strings.Cut(strings.TrimPrefix(err.Error(), "yaml: "), ": ")
	lines := bytes.SplitN(source, newline, parsed+1)
	at := min(max(parsed-1, 1), len(lines))
	near := fmt.Sprintf("%.60s", lines[at-1])
	if at > 1 {
		near = fmt.Sprintf("%.60s\n%s", lines[at-2], near)
	}
	return fmt.Errorf("line %d: %s, near %q", g.linesBefore+at, cause, near)
}

// walk visits a node and all below it.
func (g *guard) walk(node *yaml.Node, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("line %d: %w", g.line(node.Line), errTooDeep)
	}
	if g.budget -= nodeCost + len(node.Value); g.budget < 0 {
		return fmt.Errorf("line %d: too many values or aliases for a file of this size", g.line(node.Line))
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
			return fmt.Errorf("line %d: a key is not plain text; is this a template that has not been rendered?", g.line(key.Line))
		}
		if first, twice := lines[key.Value]; twice && key.Tag != "!!merge" && !g.allowRepeatedKeys {
			hint := ""
			if key.Value == "apiVersion" || key.Value == "kind" {
				hint = "; put a line of --- between documents"
			}
			return fmt.Errorf("line %d: %.64q is already set on line %d%s", g.line(key.Line), key.Value, first, hint)
		}
		lines[key.Value] = g.line(key.Line)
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
			if depth++; depth > maxDepth {
				return errTooDeep
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return nil
}
