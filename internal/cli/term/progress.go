package term

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/numafit/numafit/internal/input/printable"
)

const (
	// progressEvery is also the wait before the first line, so quick work shows none.
	progressEvery = 300 * time.Millisecond
	eraseLine     = "\r\x1b[K"
)

// Progress is one line of a terminal that is rewritten while work goes on. A nil
// Progress shows nothing.
type Progress struct {
	out   io.Writer
	width int
	last  time.Time
	shown bool
}

// NewProgress returns nil unless out is a terminal.
func NewProgress(out io.Writer) *Progress {
	file, ok := out.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	p := &Progress{out: out, width: 80, last: time.Now()}
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		p.width = width
	}
	return p
}

// Showf replaces the line, unless that was done a moment ago.
func (p *Progress) Showf(format string, args ...any) {
	if p == nil || time.Since(p.last) < progressEvery {
		return
	}
	p.last, p.shown = time.Now(), true
	// A line that wraps could not be erased.
	_, _ = fmt.Fprintf(p.out, "%s%.*s", eraseLine, p.width-1, printable.String(fmt.Sprintf(format, args...)))
}

// Clear erases the line.
func (p *Progress) Clear() {
	if p != nil && p.shown {
		_, _ = io.WriteString(p.out, eraseLine)
		p.shown = false
	}
}
