// Package term writes text for a terminal. Text from a cluster or a file is
// never passed on as control codes.
package term

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/numafit/numafit/internal/cli/zonebars"
	"github.com/numafit/numafit/internal/input/printable"
)

// Page collects the lines of one output.
type Page struct {
	painter zonebars.Painter
	out     io.Writer
	text    strings.Builder
	drawn   []zonebars.Zone
}

// NewPage returns a page that uses colour only if out is a terminal.
func NewPage(out io.Writer) *Page { return &Page{painter: zonebars.For(out), out: out} }

// Painted is text that has been made safe, and may have colour codes of ours.
type Painted string

// Paint colours text.
func (p *Page) Paint(colour zonebars.Colour, text string) Painted {
	return Painted(p.painter.Paint(colour, printable.String(text)))
}

// Linef adds a line. The format must not come from outside; the arguments may.
func (p *Page) Linef(format string, args ...any) {
	for i, arg := range args {
		switch arg.(type) {
		case Painted, int, int64:
		default:
			args[i] = printable.String(fmt.Sprint(arg))
		}
	}
	p.text.WriteString(strings.TrimRight(fmt.Sprintf(format, args...), " ") + "\n")
}

// Gap adds an empty line, except at the top.
func (p *Page) Gap() {
	if p.text.Len() > 0 {
		p.text.WriteByte('\n')
	}
}

// Bars draws zones.
func (p *Page) Bars(indent string, zones []zonebars.Zone) {
	p.text.WriteString(p.painter.Draw(indent, zones))
	p.drawn = append(p.drawn, zones...)
}

// Legend explains the bars since the last legend, if there are any.
func (p *Page) Legend() {
	if legend := p.painter.Legend(p.drawn); legend != "" {
		p.Gap()
		p.Linef("%s", Painted(legend))
	}
	p.drawn = nil
}

// Table adds rows with their columns lined up.
func (p *Page) Table(indent string, rows [][]string) {
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			_, _ = io.WriteString(w, printable.String(cell)+"\t") // A Builder never fails.
		}
		_, _ = io.WriteString(w, "\n")
	}
	_ = w.Flush()
	for line := range strings.Lines(table.String()) {
		p.Linef("%s%s", indent, strings.TrimSuffix(line, "\n"))
	}
}

// Flush writes the page.
func (p *Page) Flush() error {
	_, err := io.WriteString(p.out, p.text.String())
	return err
}

// Count gives "1 node" or "2 nodes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Names lists the first few names, or all of them.
func Names(names []string, all bool) string {
	const few = 5
	if all || len(names) <= few {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:few-1], ", "), len(names)-few+1)
}

// Zones gives "zone 0" or "zones 0,1".
func Zones(ids []int) string {
	list := strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
	if len(ids) == 1 {
		return "zone " + list
	}
	return "zones " + list
}

// GroupBy keeps the order in which keys first appear.
func GroupBy[T any](items []T, key func(T) string) [][]T {
	var groups [][]T
	index := map[string]int{}
	for _, item := range items {
		k := key(item)
		if _, seen := index[k]; !seen {
			index[k], groups = len(groups), append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], item)
	}
	return groups
}
