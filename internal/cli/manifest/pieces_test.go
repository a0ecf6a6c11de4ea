package manifest

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
)

// recorder returns a file that notes each object as Kind/name.
func recorder(seen *[]string) *file {
	return &file{name: "big", decode: inOrder(func(o *Object) error {
		*seen = append(*seen, o.Kind+"/"+o.Name)
		return nil
	})}
}

type cutCase struct{ name, text, want, wantErr string }

func testCutter(t *testing.T, cut func(io.Reader) cutter, cases []cutCase) {
	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			var seen []string
			err := recorder(&seen).readPieces(cut(strings.NewReader(tc.text)))
			if got := strings.Join(seen, " "); got != tc.want {
				t.Errorf("visited %q, want %q", got, tc.want)
			}
			if (err == nil) != (tc.wantErr == "") || err != nil && !strings.Contains(err.Error(), tc.wantErr) {
				t.Errorf("error = %v, want %q", err, tc.wantErr)
			}
		})
	}
}

func TestCuttingJSON(t *testing.T) {
	const pod = `{"kind": "Pod", "metadata": {"name": "a"}}`
	testCutter(t, cutJSON, []cutCase{
		{"as kubectl writes it", `{"apiVersion": "v1", "items": [` + pod + `, ` + pod + `], "kind": "List", "metadata": {}}`, "Pod/a Pod/a", ""},
		{"as the API server writes it", `{"kind": "NodeList", "items": [{"metadata": {"name": "n"}}]}`, "Node/n", ""},
		{"several lists", `{"items": null} {"items": []} {"items": [` + pod + "]}\n", "Pod/a", ""},
		{"objects and arrays, as jq writes them", pod + " null [" + pod + "]" + pod, "Pod/a Pod/a Pod/a", ""},
		{"a list in a list", `{"items": [{"kind": "List", "items": [` + pod + `]}]}`, "Pod/a", ""},
		{"an object with items of its own", `{"kind": "Menu", "items": [1]}`, "Menu/", ""},
		{"the same, with its kind last", `{"items": [], "kind": "Menu"}`, "", `"Menu" is not a kind of list`},
		{"a list's kind ends with it", `{"kind": "PodList", "items": []} {"items": [{}]}`, "", "object 1: the object has no kind"},
		{"cut between items", `{"items": [` + pod, "Pod/a", "after object 1: the JSON ends too soon"},
		{"cut in an item", `{"items": [` + pod[:9], "", "the JSON ends too soon"},
		{"cut after the items", `{"items": []`, "", "the JSON ends too soon"},
		{"a missing comma", `{"items": [` + pod + pod + `]}`, "Pod/a", "after object 1: byte 54: invalid character '{'"},
		{"items of the wrong type", `{"kind": "List", "items": {}}`, "", "items is not a list"},
		{"a deep item", `{"items": [` + strings.Repeat("[", 300) + strings.Repeat("]", 300) + `]}`, "", "nested more than"},
	})
}

func TestCuttingYAML(t *testing.T) {
	const pod, item = "kind: Pod\nmetadata: {name: a}\n", "- kind: Pod\n  metadata: {name: b}\n"
	const list = "apiVersion: v1\nitems:\n" + item + item + "kind: List\n"
	testCutter(t, cutYAML, []cutCase{
		{"as kubectl writes it", list, "Pod/b Pod/b", ""},
		{"with CRLF", strings.ReplaceAll(list, "\n", "\r\n"), "Pod/b Pod/b", ""},
		{"as yq writes it", "kind: NodeList\nitems: # all\n\n  - metadata: {name: x}\n# next\n  -\n    metadata: {name: z}", "Node/x Node/z", ""},
		{"lists among documents", pod + "---\n" + list + "---\n" + pod + "---\n" + list + "...\n", "Pod/a Pod/b Pod/b Pod/a Pod/b Pod/b", ""},
		{"no items", "items:\nkind: List\n---\nkind: List\nitems:\n---\n" + pod, "Pod/a", ""},
		{"items in brackets", "items:\n  [{kind: Pod}]\nkind: List\n", "Pod/", ""},
		{"an object with items of its own", "kind: Menu\nitems:\n- 1\n", "Menu/", ""},
		{"a string that looks like a list", "kind: Note\ntext: '\nitems:\n" + item + "'\n", "Note/", ""},
		{"cut short", "items:\n" + item, "Pod/b", "the list at line 1 has no kind; is the file cut short?"},
		{"two lists with no separator", list + list, "Pod/b Pod/b", `the list at line 2: "items" is set twice`},
		{"a list and a pod with no separator", "kind: List\nitems:\n" + item + pod, "Pod/b", `"kind" is set twice`},
		{"a fault in an item", pod + "---\nitems:\n" + item + "  kind: Pod\n", "Pod/a", `line 7: "kind" is already set on line 5`},
		{"a fault after the items", list + "\tx: y\n", "Pod/b Pod/b", "line 7: found a tab"},
	})
}

// manyPods returns the text of enough pods for several pieces, and their names.
func manyPods(format string) (text string, names []string) {
	var all strings.Builder
	for i := 0; all.Len() <= smallFile; i++ {
		fmt.Fprintf(&all, format, i, strings.Repeat("x", 10_000))
		names = append(names, fmt.Sprint("Pod/p", i))
	}
	return all.String(), names
}

func TestALargeFileGivesEachObjectOnceAndInOrder(t *testing.T) {
	const (
		yamlItem = "- {kind: Pod, metadata: {name: p%d}, pad: %s}\n"
		jsonItem = `{"kind": "Pod", "metadata": {"name": "p%d"}, "pad": "%s"}`
	)
	for _, tc := range []struct{ name, before, each, after string }{
		{"a YAML list", "items:\n", yamlItem, "kind: List\n"},
		{"YAML documents", "", "---\nkind: Pod\nmetadata: {name: p%d}\npad: %s\n", ""},
		{"a JSON list", `{"items": [`, jsonItem + ",", `[]], "kind": "List"}`},
		{"JSON objects", "", jsonItem + "\n", ""},
		// These cannot be cut.
		{"an alias of another item", "items:\n- &none {kind: List, items: []}\n", yamlItem, "- *none\nkind: List\n"},
		{"items that need the list's last line", "items:\n", "- {metadata: {name: p%d}, pad: %s}\n", "kind: PodList\n"},
		{"JSON as YAML documents", "", jsonItem + "\n---\n", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			text, want := manyPods(tc.each)
			var seen []string
			err := recorder(&seen).read(strings.NewReader(tc.before + text + tc.after))
			if diff := cmp.Diff(want, seen); err != nil || diff != "" {
				t.Errorf("error %v, objects (-want +got):\n%s", err, diff)
			}
		})
	}
}

func TestALargeFileHasTheErrorsOfASmallOne(t *testing.T) {
	stored := strings.Replace(podJSON, `"name": "web"`, `"name": "web", "uid": "1"`, 1)
	read := func(text string) error {
		f := &file{name: "in", lean: leanOptions([]Unused{FieldsOfType[[]v1.EnvVar]()}), decode: func(o *Object) func() error {
			_, err := o.Templates()
			return func() error { return err }
		}}
		return f.read(strings.NewReader(text))
	}
	for _, change := range [][2]string{
		{`"1Gi"`, `"1GB"`}, {`"1Gi"`, `"1e-999999999"`}, {`"cpu": 4`, `"cpu": -4`}, {`"cpu": 4`, `"cpu": 4, "cpu": 2`},
		{`true`, `[]`}, {`true,`, `true]`}, {`"Pod"`, `"POD"`}, {`"web"`, `7`}, {`"kind": "Pod",`, ``},
	} {
		text := strings.Replace(stored, change[0], change[1], 1)
		small, large := read(text), read(text+strings.Repeat(" ", smallFile))
		if small == nil || large == nil || small.Error() != large.Error() {
			t.Errorf("with %s, a small file gives %v, and a large one %v", change[1], small, large)
		}
	}
}

func TestOnlyListsAndSeriesMayBeTooLargeToParseWhole(t *testing.T) {
	mebibyte := strings.Repeat(" ", 1<<20)
	read := func(start, repeated, end string) (seen []string, err error) {
		parts := []io.Reader{strings.NewReader(start)}
		for range maxParsedWhole>>20 + 2 {
			parts = append(parts, strings.NewReader(repeated), strings.NewReader(mebibyte))
		}
		err = recorder(&seen).read(io.MultiReader(append(parts, strings.NewReader(end))...))
		return seen, err
	}
	if seen, err := read(`{"kind": "PodList", "items": [`, "{},", "{}]}"); err != nil || len(seen) != 67 {
		t.Errorf("a list: visited %d objects, error %v", len(seen), err)
	}
	for name, text := range map[string][2]string{"a line": {"kind: ", ""}, "a document": {"kind: A", "\n"}, "an item": {`{"items": [{"kind": "`, ""}} {
		if _, err := read(text[0], text[1], ""); err == nil || !strings.Contains(err.Error(), "larger than 64 MiB") {
			t.Errorf("%s: error = %v", name, err)
		}
	}
}

func TestAPipeIsRefusedAtTheLimit(t *testing.T) {
	var seen []string
	err := recorder(&seen).read(&meter{source: strings.NewReader(podYAML), done: maxFileSize - 9})
	if err == nil || !strings.Contains(err.Error(), "big: larger than 16 GiB") {
		t.Errorf("error = %v", err)
	}
}

// FuzzCutting checks that a text which can be read both whole and in pieces gives the same objects.
func FuzzCutting(f *testing.F) {
	f.Add("a: 1\nitems:\n- kind: Pod\n  b: |+\n    c\n\n# d\n- {kind: Node}\nkind: List\n---\n" + podYAML)
	f.Add(`{"items": [` + podJSON + `], "kind": "List"} ` + podJSON)
	f.Fuzz(func(t *testing.T, text string) {
		objects := func(read func(*file) error) (all []any, err error) {
			err = read(&file{decode: inOrder(func(o *Object) error {
				var tree any
				err := o.Decode(&tree)
				all = append(all, o.Kind, o.Name, tree)
				return err
			})})
			return all, err
		}
		cut := cutterFor([]byte(text))
		want, wholeErr := objects(func(f *file) error { return f.readWhole([]byte(text)) })
		got, err := objects(func(f *file) error { return f.readPieces(cut(strings.NewReader(text))) })
		if diff := cmp.Diff(want, got); wholeErr == nil && err == nil && diff != "" {
			t.Errorf("objects (-whole +pieces):\n%s", diff)
		}
	})
}
