package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode"
	"unicode/utf16"

	"sigs.k8s.io/yaml"

	"github.com/numafit/numafit/internal/cli/cluster"
	"github.com/numafit/numafit/internal/cli/term"
)

// report is a subcommand's answer. It is also marshalled as it is.
type report interface {
	Print(page *term.Page, all bool)
}

// print writes the report to stdout, and what was missing for it to stderr.
func (o *options) print(c *cluster.Cluster, r report) error {
	for _, note := range c.Notes {
		o.warn(note)
	}
	if o.output == "" {
		page := term.NewPage(o.Out)
		r.Print(page, o.all)
		return page.Flush()
	}

	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	data = escapeUnprintable(append(data, '\n'))
	if o.output == "yaml" {
		data, err = yaml.Marshal(json.RawMessage(data))
		if err != nil {
			return err
		}
		// The YAML library escapes control codes, but not the likes of U+202E.
		data = bytes.Map(func(r rune) rune {
			if isPrintable(r) {
				return r
			}
			return unicode.ReplacementChar
		}, data)
	}
	_, err = o.Out.Write(data)
	return err
}

func isPrintable(r rune) bool { return r == '\n' || unicode.IsPrint(r) }

// escapeUnprintable escapes the control codes beyond ASCII's first 32, which
// encoding/json leaves as they are.
func escapeUnprintable(data []byte) []byte {
	var out bytes.Buffer
	for _, r := range string(data) {
		if isPrintable(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.Bytes()
}
