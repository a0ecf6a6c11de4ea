package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

// anyJSON accepts all that encoding/json does. A field that is given twice is
// refused later, by the decoder that knows which object it is in.
var anyJSON = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// jsonCutter cuts a series of JSON values: lists, arrays and single objects.
type jsonCutter struct {
	decoder *jsontext.Decoder
	// window is how much more the decoder may read before the next value has ended.
	window io.LimitedReader
	emit   func(*piece) error

	current piece
	// count is how many values the text has had so far.
	count int
}

func cutJSON(text io.Reader) cutter {
	return func(emit func(*piece) error) error {
		c := &jsonCutter{window: io.LimitedReader{R: text, N: maxParsedWhole}, emit: emit}
		c.decoder = jsontext.NewDecoder(&c.window, anyJSON...)
		var err error
		for err == nil {
			err = c.document()
		}
		if flushErr := c.flush(); flushErr != nil {
			return flushErr
		}

		syntax, malformed := errors.AsType[*jsontext.SyntacticError](err)
		switch {
		case c.window.N == 0:
			err = errObjectTooLarge
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, errTooLarge):
			return errTooLarge
		case errors.Is(err, io.ErrUnexpectedEOF):
			err = errors.New("the JSON ends too soon")
		case malformed:
			err = fmt.Errorf("byte %d: %w", syntax.ByteOffset+1, syntax.Err)
		}
		return fmt.Errorf("after object %d: %w", c.count, err)
	}
}

// document reads one top-level value.
func (c *jsonCutter) document() error {
	switch c.decoder.PeekKind() {
	case '{':
		return c.object()
	case '[':
		return c.items("")
	}
	value, err := c.decoder.ReadValue()
	if err != nil || value.Kind() == 'n' {
		return err
	}
	return c.add(value)
}

// object reads a top-level object field by field, since only its fields show
// whether it is a list.
func (c *jsonCutter) object() error {
	if _, err := c.decoder.ReadToken(); err != nil {
		return err
	}
	var fields [][]byte
	kind, hasItems := "", false
	for c.decoder.PeekKind() != '}' {
		token, err := c.decoder.ReadToken()
		if err != nil {
			return err
		}
		name := token.String()
		if name == "items" && c.decoder.PeekKind() == '[' && (kind == "" || isList(kind)) {
			if err := c.items(kind); err != nil {
				return err
			}
			hasItems = true
			continue
		}
		value, err := c.decoder.ReadValue()
		if err != nil {
			return err
		}
		switch {
		case name == "kind":
			_ = json.Unmarshal(value, &kind) // file.add reports a kind that is not a string.
		case name == "items" && value.Kind() == 'n' && kind == "":
			hasItems = true
		}
		field, _ := jsontext.AppendQuote(nil, name) // The text is valid UTF-8.
		fields = append(fields, append(append(field, ':'), value...))
	}
	if _, err := c.decoder.ReadToken(); err != nil {
		return err
	}
	switch {
	case !hasItems:
		return c.add(fmt.Appendf(nil, "{%s}", bytes.Join(fields, []byte(","))))
	case kind != "" && !isList(kind):
		return errNotAList(kind)
	}
	return nil
}

// items reads an array.
func (c *jsonCutter) items(listKind string) error {
	if err := c.flush(); err != nil {
		return err
	}
	if _, err := c.decoder.ReadToken(); err != nil {
		return err
	}
	c.current = piece{inList: true, listKind: listKind}
	for c.decoder.PeekKind() != ']' {
		item, err := c.decoder.ReadValue()
		if err != nil {
			return err
		}
		if err := c.add(item); err != nil {
			return err
		}
	}
	if err := c.flush(); err != nil {
		return err
	}
	c.current = piece{}
	_, err := c.decoder.ReadToken()
	return err
}

// add copies a value to the current piece.
func (c *jsonCutter) add(value []byte) error {
	c.window.N = maxParsedWhole
	c.count++
	p := &c.current
	if p.buffer == nil {
		p.buffer = buffers.Get().(*bytes.Buffer)
	}
	p.buffer.Write(value)
	if p.values = append(p.values, p.buffer.Bytes()[p.buffer.Len()-len(value):]); p.buffer.Len() < pieceSize {
		return nil
	}
	return c.flush()
}

func (c *jsonCutter) flush() error {
	if c.current.buffer == nil {
		return nil
	}
	full := c.current
	c.current.values, c.current.buffer = nil, nil
	return c.emit(&full)
}
