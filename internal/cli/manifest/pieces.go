package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"runtime"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/numafit/numafit/internal/input/textfile"
)

// A large file is cut into pieces, which are parsed and decoded on all cores and
// then taken in their order. So only a few pieces are in memory at a time.

const (
	// pieceSize is the size at which a piece is cut, once its last object has ended.
	pieceSize = 256 << 10
	// maxPending bounds the memory that a machine with many cores spends on pieces.
	maxPending = 16
)

// piece is a run of a file's documents, or of one list's items.
type piece struct {
	// inList is set for items. The list's kind is known if it comes before them.
	inList   bool
	listKind string

	// Either values are set, or YAML text that gives them.
	values      []json.RawMessage
	yaml        []byte
	linesBefore int
	// buffer, if set, holds the values. It goes back to buffers once they are taken.
	buffer *bytes.Buffer

	// ready is closed once the fields below are set.
	ready chan struct{}
	// keeps has, for each value, the result of the file's Decoder. It is nil for a
	// value that is not a well-formed object with a name, which is left to file.add.
	keeps []func() error
	err   error
}

// buffers spare the garbage collector a copy of the whole file.
var buffers = sync.Pool{New: func() any { return bytes.NewBuffer(make([]byte, 0, pieceSize*5/4)) }}

// cutter cuts a text into pieces, and stops at the first error of emit.
type cutter func(emit func(*piece) error) error

// readPieces takes the objects of all pieces, in their order.
func (f *file) readPieces(cut cutter) error {
	var pending []*piece
	var takeErr error
	// takeDownTo takes the oldest pieces, until n are left or one has failed.
	takeDownTo := func(n int) error {
		for takeErr == nil && len(pending) > n {
			takeErr = f.take(pending[0])
			pending[0], pending = nil, pending[1:]
		}
		return takeErr
	}
	cutErr := cut(func(p *piece) error {
		p.ready, pending = make(chan struct{}), append(pending, p)
		go f.prepare(p)
		return takeDownTo(min(4*runtime.GOMAXPROCS(0), maxPending))
	})
	if err := takeDownTo(0); err != nil || cutErr == nil {
		return err
	}
	return f.wrap(cutErr)
}

// prepare does the work on a piece that does not depend on the pieces before it.
func (f *file) prepare(p *piece) {
	defer close(p.ready)
	if p.err = p.parseYAML(); p.err != nil {
		return
	}
	p.keeps = make([]func() error, len(p.values))
	var decoder jsontext.Decoder
	for i, data := range p.values {
		if o := namedObject(&decoder, data, p.listKind); o != nil {
			o.file, o.lean = f.name, f.lean
			p.keeps[i] = f.decode(o)
		}
	}
}

func (p *piece) parseYAML() (err error) {
	if p.yaml == nil {
		return nil
	}
	documents, err := textfile.DocumentsAfter(p.yaml, p.linesBefore)
	switch {
	case err != nil || !p.inList:
		p.values = documents
		return err
	case len(documents) != 1 || json.Unmarshal(documents[0], &p.values) != nil:
		return errors.New("items is not a list")
	}
	return nil
}

func (f *file) take(p *piece) error {
	if <-p.ready; p.err != nil {
		return f.wrap(p.err)
	}
	depth := 0
	if p.inList {
		depth = 1
	}
	for i, keep := range p.keeps {
		var err error
		if keep != nil {
			err = f.keep(keep)
		} else {
			err = f.add(p.values[i], p.listKind, depth)
		}
		if err != nil {
			return err
		}
	}
	if p.buffer != nil {
		p.buffer.Reset()
		buffers.Put(p.buffer)
	}
	return nil
}
