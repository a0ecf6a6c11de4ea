package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"

	"github.com/numafit/numafit/internal/input/textfile"
)

// No YAML library parses less than a whole document, and kubectl writes a cluster
// as one. So the text is cut by its lines: before a line of ---, and before an
// item of a top-level "items:".
//
//	apiVersion: v1     the list's head
//	items:
//	- apiVersion: v1   its items
//	  kind: Pod
//	kind: List         its tail
//
// A cut in the wrong place, such as inside a quoted string or between an anchor
// and its alias, leaves a piece that does not parse. It never changes a value.

var (
	separator = []byte("---")
	itemsLine = regexp.MustCompile(`^items:([ \t]+(#.*)?)?\r?$`)
	itemStart = regexp.MustCompile(`^( *-)(\s|$)`)
)

type yamlCutter struct {
	lines *bufio.Scanner
	emit  func(*piece) error
	// line is the current line, with no line feed. It is nil at the end of the text.
	line   []byte
	number int

	// text is the lines that have been taken since the last cut, which came after line linesBefore.
	text        []byte
	linesBefore int
}

func cutYAML(text io.Reader) cutter {
	return func(emit func(*piece) error) error {
		c := &yamlCutter{lines: bufio.NewScanner(text), emit: emit}
		c.lines.Buffer(nil, maxParsedWhole)
		err := c.advance()
		for err == nil && c.line != nil {
			err = c.document()
		}
		if err != nil {
			return err
		}
		return emit(c.cut(len(c.text)))
	}
}

func (c *yamlCutter) advance() error {
	c.line, c.number = nil, c.number+1
	if c.lines.Scan() {
		c.line = c.lines.Bytes()
	}
	if errors.Is(c.lines.Err(), bufio.ErrTooLong) || len(c.text) > maxParsedWhole+pieceSize {
		return fmt.Errorf("line %d: %w", c.number, errObjectTooLarge)
	}
	return c.lines.Err()
}

// take adds the current line to the text, and then those that follow in its
// document, until one for which stop is true.
func (c *yamlCutter) take(stop func() bool) error {
	for {
		c.text = append(append(c.text, c.line...), '\n')
		if err := c.advance(); err != nil || !c.inDocument() || stop() {
			return err
		}
	}
}

func (c *yamlCutter) inDocument() bool { return c.line != nil && !bytes.HasPrefix(c.line, separator) }

func (c *yamlCutter) atItems() bool {
	return bytes.HasPrefix(c.line, []byte("items:")) && itemsLine.Match(c.line)
}

// hasContent is false for an empty line and for a comment.
func (c *yamlCutter) hasContent() bool {
	rest := bytes.TrimLeft(c.line, " \t\r")
	return len(rest) > 0 && rest[0] != '#'
}

// cut returns the first n bytes of the text.
func (c *yamlCutter) cut(n int) *piece {
	p := &piece{yaml: c.text[:n:n], linesBefore: c.linesBefore}
	c.text, c.linesBefore = c.text[n:], c.linesBefore+bytes.Count(p.yaml, []byte("\n"))
	return p
}

// document reads one document, with the line of --- before it.
func (c *yamlCutter) document() error {
	if len(c.text) >= pieceSize {
		if err := c.emit(c.cut(len(c.text))); err != nil {
			return err
		}
	}
	start := len(c.text)
	if !c.atItems() {
		if err := c.take(c.atItems); err != nil || !c.inDocument() {
			return err
		}
	}
	itemsAt, headEnd := c.number, len(c.text)
	if err := c.take(c.hasContent); err != nil || !c.inDocument() {
		return err
	}
	head, err := fieldsOf(&piece{yaml: c.text[start:headEnd]})
	dash := itemStart.FindSubmatch(c.line)
	if kind := kindIn(head); err != nil || dash == nil || kind != "" && !isList(kind) {
		return c.take(func() bool { return false }) // It is parsed whole.
	}

	if err := c.emit(c.cut(start)); err != nil {
		return err
	}
	c.cut(len(c.text))
	if err := c.items(bytes.Clone(dash[1]), kindIn(head)); err != nil {
		return err
	}
	return c.tail(head, itemsAt)
}

// items reads a list's items, each of which starts with the same indentation and dash.
func (c *yamlCutter) items(dash []byte, listKind string) error {
	atItem := func() bool { return bytes.HasPrefix(c.line, dash) && itemStart.Match(c.line) }
	atCut := func() bool {
		if atItem() {
			return len(c.text) >= pieceSize
		}
		return len(c.line) > 0 && c.line[0] != ' ' && c.line[0] != '\t' && c.hasContent()
	}
	for c.inDocument() && atItem() {
		if err := c.take(atCut); err != nil {
			return err
		}
		p := c.cut(len(c.text))
		p.inList, p.listKind = true, listKind
		if err := c.emit(p); err != nil {
			return err
		}
	}
	return nil
}

// tail reads what follows a list's items, and checks the list as a whole.
func (c *yamlCutter) tail(head map[string]json.RawMessage, itemsAt int) error {
	if c.inDocument() && !c.atItems() {
		if err := c.take(c.atItems); err != nil {
			return err
		}
	}
	setTwice := func(key string) error {
		return fmt.Errorf("the list at line %d: %.64q is set twice; put a line of --- between documents", itemsAt, key)
	}
	if c.inDocument() {
		return setTwice("items")
	}
	tail, err := fieldsOf(c.cut(len(c.text)))
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(tail)) {
		if head[key] != nil || key == "items" {
			return setTwice(key)
		}
	}
	switch kind := kindIn(head) + kindIn(tail); {
	case kind == "":
		return fmt.Errorf("the list at line %d has no kind; is the file cut short?", itemsAt)
	case !isList(kind):
		return errNotAList(kind)
	}
	return nil
}

// fieldsOf parses the head or the tail of a list.
func fieldsOf(p *piece) (fields map[string]json.RawMessage, err error) {
	documents, err := textfile.DocumentsAfter(p.yaml, p.linesBefore)
	if err == nil && len(documents) > 0 && json.Unmarshal(documents[0], &fields) != nil {
		err = fmt.Errorf("line %d: expected an item or a field of the list", p.linesBefore+1)
	}
	return fields, err
}

func kindIn(fields map[string]json.RawMessage) (kind string) {
	_ = json.Unmarshal(fields["kind"], &kind) // Anything but a string is no kind.
	return kind
}
