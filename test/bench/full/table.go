package main

import (
	"fmt"
	"log"
	"math"
	"slices"
	"strings"
)

// table prints as Markdown. Its first column decides the rows.
type table []*column

// column has the figures of one cluster.
type column struct {
	nodes        int
	onRealServer bool
	cells        []cell
}

type cell struct{ row, text string }

func (c *column) title() string {
	if c.onRealServer {
		return fmt.Sprintf("%d nodes, real API server", c.nodes)
	}
	return fmt.Sprintf("%d nodes", c.nodes)
}

func (c *column) add(row, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	log.Printf("%s: %s: %s", c.title(), row, text)
	c.cells = append(c.cells, cell{row, text})
}

// compare adds a figure of the baseline, that of the scheduler under test, and their
// ratio. That is rounded to 0.05, by which two runs can differ.
func (c *column) compare(row, format, unit string, baseline, tested float64) {
	log.Printf("%s: before rounding, the next ratio is %.3f", c.title(), tested/baseline)
	c.add(row, format+" → "+format+" %s (%.2f×)", baseline, tested, unit, math.Round(20*tested/baseline)/20)
}

func (c *column) text(row string) string {
	if i := slices.IndexFunc(c.cells, func(c cell) bool { return c.row == row }); i >= 0 {
		return c.cells[i].text
	}
	return ""
}

func (t table) String() string {
	var b strings.Builder
	line := func(first string, text func(*column) string) {
		b.WriteString("| " + first + " |")
		for _, c := range t {
			b.WriteString(" " + text(c) + " |")
		}
		b.WriteString("\n")
	}
	line("Figure", (*column).title)
	line("---", func(*column) string { return "---" })
	for _, first := range t[0].cells {
		line(first.row, func(c *column) string { return c.text(first.row) })
	}
	return b.String()
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
