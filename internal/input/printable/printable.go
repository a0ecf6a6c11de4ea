// Package printable makes text from outside safe to show in a terminal.
package printable

import (
	"strconv"
	"strings"
)

// String spells out control codes and invisible characters as Go does, such as
// \x1b and \u202e. An invalid byte becomes U+FFFD.
func String(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
