package nrt

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// This file holds the syntax that all numafit.io/ attributes share: records on
// lines, key=value fields between spaces, lists of IDs, and amounts.

const (
	// maxID bounds the ID of a CPU, core, socket, cache or zone.
	maxID = 1<<16 - 1
	// maxListLength bounds the IDs in one list, so that a short range cannot
	// ask for much work. Linux is built for at most 8,192 CPUs.
	maxListLength = 8192
)

// records yields the lines of value that are not blank.
func records(value string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for line := range strings.Lines(value) {
			if record := strings.TrimSpace(line); record != "" && !yield(record) {
				return
			}
		}
	}
}

// fields yields the key and value of each field. A bare word has no value.
func fields(record string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for field := range strings.FieldsSeq(record) {
			if key, value, _ := strings.Cut(field, "="); !yield(key, value) {
				return
			}
		}
	}
}

// formatIDs writes ids in their order, with ascending runs as ranges: 0-3,8.
func formatIDs(ids []int) string {
	var b []byte
	for first := 0; first < len(ids); {
		last := first
		for last+1 < len(ids) && ids[last+1] == ids[last]+1 {
			last++
		}
		if first > 0 {
			b = append(b, ',')
		}
		b = strconv.AppendInt(b, int64(ids[first]), 10)
		if last > first {
			b = strconv.AppendInt(append(b, '-'), int64(ids[last]), 10)
		}
		first = last + 1
	}
	return string(b)
}

// appendIDs is the inverse of formatIDs. Unlike cpuset.Parse it keeps the
// order, and bounds the length of ids.
func appendIDs(ids []int, list string) ([]int, error) {
	if list == "" {
		return ids, nil
	}
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := parseID(from)
		last, errLast := parseID(to)
		if errFirst != nil || errLast != nil || last < first {
			return nil, fmt.Errorf("%s is not an ID or a range of IDs", quote(item))
		}
		if len(ids)+last-first >= maxListLength {
			return nil, fmt.Errorf("more than %d IDs", maxListLength)
		}
		for id := first; id <= last; id++ {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func parseID(s string) (int, error) {
	id, err := strconv.ParseUint(s, 10, 64)
	if err != nil || id > maxID {
		return 0, fmt.Errorf("%s is not a number from 0 to %d", quote(s), maxID)
	}
	return int(id), nil
}

func parseCount(s string) (int, error) {
	n, err := strconv.ParseUint(s, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%s is not a count", quote(s))
	}
	return int(n), nil
}

// byteUnits are the suffixes for 2^10, 2^20 and so on.
const byteUnits = "KMGT"

// formatBytes uses the largest binary unit that is exact.
func formatBytes(n int64) string {
	suffix := ""
	for i := 0; i < len(byteUnits) && n != 0 && n%1024 == 0; i++ {
		n, suffix = n/1024, byteUnits[i:i+1]+"i"
	}
	return strconv.FormatInt(n, 10) + suffix
}

func parseBytes(s string) (int64, error) {
	digits, shift := s, 0
	if n := len(s); n > 2 && s[n-1] == 'i' {
		if unit := strings.IndexByte(byteUnits, s[n-2]); unit >= 0 {
			digits, shift = s[:n-2], 10*(unit+1)
		}
	}
	n, err := strconv.ParseUint(digits, 10, 63)
	if err != nil || n > math.MaxInt64>>shift {
		return 0, fmt.Errorf("%s is not a size", quote(s))
	}
	return int64(n) << shift, nil
}

// formatOptions writes one record, sorted by key. Options are a user's text,
// so they are escaped.
func formatOptions(options map[string]string) string {
	var out []string
	for _, key := range slices.Sorted(maps.Keys(options)) {
		out = append(out, url.QueryEscape(key)+"="+url.QueryEscape(options[key]))
	}
	return strings.Join(out, " ")
}

func parseOptions(record string) (map[string]string, error) {
	options := map[string]string{}
	for rawKey, rawValue := range fields(record) {
		key, errKey := url.QueryUnescape(rawKey)
		value, errValue := url.QueryUnescape(rawValue)
		if err := errors.Join(errKey, errValue); err != nil {
			return nil, fmt.Errorf("%s is badly escaped", quote(rawKey+"="+rawValue))
		}
		options[key] = value
	}
	return options, nil
}

// quote makes text from the object fit for a message, which may end up in an
// event or on a terminal: short, and free of control codes.
func quote(s string) string {
	const limit = 64
	if len(s) > limit {
		return strconv.Quote(s[:limit]) + "..."
	}
	return strconv.Quote(s)
}
