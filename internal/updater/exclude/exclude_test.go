package exclude

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for content, want := range map[string]string{
		"excludeList:\n  '*': [memory]\n  a: [cpu, memory]\n  b: [example.com/gpu]\n": "cpu memory",
		"\uFEFF# ours\r\n---\r\nexcludelist:\r\n  a:\r\n  - cpu\r\nother: 1\r\n":      "cpu",
		`{"excludeList": {"a": ["cpu"], "*": null}}`:                                  "cpu",
		"excludeList:\n  *: [memory]\n":                                               "memory",
		"#excludeList:\n#  a: [cpu]\n":                                                "",
		"excludeList:\n":                                                              "",
	} {
		if got, err := parse([]byte(content), "a"); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q gives %v and error %v, want %q", content, got, err, want)
		}
	}
}

func TestFaultsAreNamed(t *testing.T) {
	for content, want := range map[string]string{
		"excludeList: [cpu]":        "must map node names",
		"excludeList: {b: cpu}":     `the entry for "b" must be a list`,
		"excludeList: {a: [[cpu]]}": `the entry for "a" must be a list`,
		"excludeList: {a: [cpu":     "line 1",
	} {
		if _, err := parse([]byte(content), "a"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives error %v, want %q", content, err, want)
		}
	}
}

func TestAMissingFileExcludesNothing(t *testing.T) {
	if got, err := Read(filepath.Join(t.TempDir(), "absent"), "a"); got != nil || err != nil {
		t.Errorf("got %v and error %v", got, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("excludeList:\n  '*': [memory]\n  a: [cpu]\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, err := parse(data, "a"); err != nil && got != nil || !slices.IsSorted(got) {
			t.Errorf("got %v and error %v", got, err)
		}
	})
}
