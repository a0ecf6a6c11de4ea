// Package zonebars draws the resources of NUMA zones as bars, for a terminal.
//
//	zone 0  cpu ××██████▒▒▒▒····  4/14 free   gpu ██··  2/4 free
package zonebars

import (
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/numafit/numafit/internal/input/printable"
)

const (
	// A resource with at most maxUnitCells units in a zone gets a cell for each. Others are scaled.
	maxUnitCells = 32
	scaledCells  = 16
	// lineWidth is where a zone's bars wrap.
	lineWidth = 100
	gap       = "   "
)

// Zone is one row of bars.
type Zone struct {
	Name string
	Bars []Bar
	// Note follows the zone's last bar.
	Note string
}

// Bar is one resource of one zone. Its four amounts add up to the capacity.
type Bar struct {
	Resource string
	// Unavailable is reserved or unhealthy. InFlight is what assumed pods will take.
	Unavailable, Used, InFlight, Free int64
	// Bytes has the amounts shown with binary suffixes.
	Bytes bool
}

func (b Bar) amounts() [4]int64 {
	return [4]int64{max(b.Unavailable, 0), max(b.Used, 0), max(b.InFlight, 0), max(b.Free, 0)}
}

func (b Bar) capacity() float64 {
	var sum float64
	for _, amount := range b.amounts() {
		sum += float64(amount)
	}
	return sum
}

// The look of a Bar's amounts, in their order. The glyphs alone tell them apart.
var (
	glyphs  = [4]string{"×", "█", "▒", "·"}
	colours = [4]Colour{Dim, Blue, Yellow, Green}
	names   = [4]string{"reserved or unhealthy", "in use", "in flight", "free"}
)

// Colour is an ANSI style.
type Colour string

// The colours that a Painter knows.
const (
	Bold   Colour = "1"
	Dim    Colour = "2"
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
	Blue   Colour = "34"
)

// Painter draws for one output. The zero value uses no colour.
type Painter struct{ Colour bool }

// For returns a Painter that uses colour only if w is a terminal, and the user has not opted out.
func For(w io.Writer) Painter {
	file, ok := w.(*os.File)
	return Painter{Colour: ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// Paint returns the text in a colour.
func (p Painter) Paint(c Colour, text string) string {
	if !p.Colour || text == "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// Legend explains the glyphs that Draw uses for these zones, on one line with no end.
func (p Painter) Legend(zones []Zone) string {
	var seen [4]bool
	for _, z := range zones {
		for _, b := range z.Bars {
			for i, amount := range b.amounts() {
				seen[i] = seen[i] || amount > 0
			}
		}
	}
	var parts []string
	for i, name := range names {
		if seen[i] {
			parts = append(parts, p.Paint(colours[i], glyphs[i])+" "+name)
		}
	}
	return strings.Join(parts, gap)
}

// Draw returns the zones as lines that begin with indent, with each resource in a column of its own.
func (p Painter) Draw(indent string, zones []Zone) string {
	columns, nameWidth := measure(zones)
	margin := width(indent) + nameWidth + 2
	var out strings.Builder
	for _, z := range zones {
		lines := []string{indent + pad(printable.String(z.Name), nameWidth+2)}
		used := margin
		for _, c := range columns {
			if used > margin && used+c.width() > lineWidth {
				lines, used = append(lines, pad("", margin)), margin
			}
			lines[len(lines)-1] += p.cell(c, z) + gap
			used += c.width() + len(gap)
		}
		lines[len(lines)-1] += printable.String(z.Note)
		for _, line := range lines {
			line = strings.TrimRight(line, " ")
			if line != "" {
				out.WriteString(line + "\n")
			}
		}
	}
	return out.String()
}

// column is the room for one resource.
type column struct {
	resource  string
	largest   float64
	bytes     bool
	textWidth int
}

func (c column) cells() int {
	if c.bytes || c.largest > maxUnitCells {
		return scaledCells
	}
	return int(c.largest)
}

func (c column) width() int {
	return width(printable.String(c.resource)) + 1 + c.cells() + 1 + c.textWidth
}

func measure(zones []Zone) (columns []column, nameWidth int) {
	for _, z := range zones {
		nameWidth = max(nameWidth, width(printable.String(z.Name)))
		for _, b := range z.Bars {
			i := slices.IndexFunc(columns, func(c column) bool { return c.resource == b.Resource })
			if i < 0 {
				i, columns = len(columns), append(columns, column{resource: b.Resource, bytes: b.Bytes})
			}
			columns[i].largest = max(columns[i].largest, b.capacity())
			columns[i].textWidth = max(columns[i].textWidth, width(b.text()))
		}
	}
	return columns, nameWidth
}

func (p Painter) cell(c column, z Zone) string {
	i := slices.IndexFunc(z.Bars, func(b Bar) bool { return b.Resource == c.resource })
	if i < 0 {
		return pad("", c.width())
	}
	b, bar, left := z.Bars[i], "", c.cells()
	for kind, n := range b.shares(c) {
		bar += p.Paint(colours[kind], strings.Repeat(glyphs[kind], n))
		left -= n
	}
	return fmt.Sprintf("%s %s%s %*s", printable.String(c.resource), bar, pad("", left), c.textWidth, b.text())
}

// shares divides the bar's cells among its amounts. Each amount above zero gets at least one, so
// that a zone never looks full, or empty, when it is not.
func (b Bar) shares(c column) (shares [4]int) {
	total := 0
	for i, amount := range b.amounts() {
		if amount > 0 {
			shares[i] = max(int(math.Round(float64(amount)/c.largest*float64(c.cells()))), 1)
			total += shares[i]
		}
	}
	for ; total > c.cells(); total-- {
		shares[slices.Index(shares[:], slices.Max(shares[:]))]--
	}
	return shares
}

func (b Bar) text() string {
	a := b.amounts()
	format := func(n int64) string { return strconv.FormatInt(n, 10) }
	if b.Bytes {
		format = Bytes
	}
	return format(a[3]) + "/" + format(a[1]+a[2]+a[3]) + " free"
}

// Bytes returns a size with a binary suffix, rounded down to one decimal.
func Bytes(n int64) string {
	size, suffix := float64(n), ""
	for _, next := range []string{"Ki", "Mi", "Gi", "Ti", "Pi", "Ei"} {
		if size < 1024 {
			break
		}
		size, suffix = size/1024, next
	}
	return strconv.FormatFloat(math.Floor(size*10)/10, 'f', -1, 64) + suffix
}

func width(text string) int { return utf8.RuneCountInString(text) }

func pad(text string, to int) string { return text + strings.Repeat(" ", max(to-width(text), 0)) }
