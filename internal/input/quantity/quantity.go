// Package quantity guards the parsing of quantities that come from outside.
//
// resource.ParseQuantity does exact arithmetic on whatever it is given, so it
// runs for minutes or hours on "1e-999999999" or on a number with 300,000
// digits. "1e999999999" parses at once, and then stalls the first comparison.
// The NodeResourceTopology CRD accepts all three, and so does any file.
package quantity

import (
	"bytes"
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"
)

// The longest number and exponent that are parsed. An int64 has 19 digits.
const (
	maxNumberLength   = 64
	maxExponentDigits = 2
)

// Parse is resource.ParseQuantity with a bound on its work, and an error that
// quotes the text.
func Parse(text string) (resource.Quantity, error) {
	if outOfRange([]byte(text)) {
		return resource.Quantity{}, fmt.Errorf("%.32q is out of range: a quantity has at most %d digits, and %d in its exponent",
			text, maxNumberLength, maxExponentDigits)
	}
	q, err := resource.ParseQuantity(text)
	if err != nil {
		return resource.Quantity{}, fmt.Errorf("%.64q is not a quantity such as 4, 500m or 2Gi", text)
	}
	return q, nil
}

// outOfRange reports whether text has too long a number or exponent.
func outOfRange(text []byte) bool {
	const digits = "0123456789"
	suffix := bytes.TrimLeft(text, "+-."+digits)
	if len(text)-len(suffix) > maxNumberLength {
		return true
	}
	if len(suffix) == 0 || suffix[0] != 'e' && suffix[0] != 'E' {
		return false
	}
	exponent := bytes.TrimLeft(suffix[1:], "+-")
	return len(exponent) > maxExponentDigits && len(bytes.TrimLeft(exponent, digits)) == 0
}
