package manifest

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// visited returns each object of a file as Kind/name.
func visited(content io.Reader) (string, error) {
	var seen []string
	err := read(content, func(o *Object) error {
		seen = append(seen, o.Kind+"/"+o.Name)
		return nil
	})
	return strings.Join(seen, " "), err
}

// mebibyte makes a JSON text large enough to be streamed.
var mebibyte = strings.Repeat(" ", streamFrom)

func TestStreamingJSON(t *testing.T) {
	const pod = `{"kind": "Pod", "metadata": {"name": "a"}}`
	for _, tc := range []struct{ name, text, want, wantErr string }{
		{"as kubectl writes it", `{"apiVersion": "v1", "items": [` + pod + `, ` + pod + `], "kind": "List", "metadata": {}}`, "Pod/a Pod/a", ""},
		{"as the API server writes it", `{"kind": "NodeList", "items": [{"metadata": {"name": "n"}}]}`, "Node/n", ""},
		{"several lists", `{"items": []} {"items": [` + pod + "]}\n", "Pod/a", ""},
		{"objects and arrays, as jq writes them", pod + " null [" + pod + "]" + pod, "Pod/a Pod/a Pod/a", ""},
		{"a list in a list", `{"items": [{"kind": "List", "items": [` + pod + `]}]}`, "Pod/a", ""},
		{"a list's kind ends with it", `{"kind": "PodList", "items": []} {"items": [{}]}`, "", "object 1: the object has no kind"},
		{"an object with only a kind", `{"kind": "Pod"}`, "Pod/", ""},
		{"cut between items", `{"items": [` + pod, "Pod/a", "after object 1: byte 1048630: unexpected EOF"},
		{"cut in an item", `{"items": [` + pod[:9], "", "unexpected EOF"},
		{"cut after the items", `{"items": []`, "", "unexpected EOF"},
		{"a missing comma", `{"items": [` + pod + pod + `]}`, "Pod/a", "after object 1: byte 54: invalid character '{'"},
		{"items of the wrong type", `{"kind": "List", "items": {}}`, "", "expected an object or a list"},
		{"a deep item", `{"items": [{"a": ` + strings.Repeat("[", 300) + strings.Repeat("]", 300) + `}]}`, "", "nested more than 200"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got, err := visited(strings.NewReader(tc.text + mebibyte))
			if got != tc.want {
				t.Errorf("visited %q, want %q", got, tc.want)
			}
			if (err == nil) != (tc.wantErr == "") || err != nil && !strings.Contains(err.Error(), tc.wantErr) {
				t.Errorf("error = %v, want %q", err, tc.wantErr)
			}
		})
	}
}

func TestAStreamedFileHasTheErrorsOfASmallOne(t *testing.T) {
	for _, change := range [][2]string{
		{`"1Gi"`, `"1GB"`}, {`"1Gi"`, `"1e-999999999"`}, {`"cpu": 4`, `"cpu": -4`}, {`"cpu": 4`, `"cpu": 4, "cpu": 2`},
		{`true`, `[]`}, {`"Pod"`, `"POD"`}, {`"web"`, `7`}, {`"kind": "Pod",`, ``},
	} {
		text := strings.Replace(podJSON, change[0], change[1], 1)
		_, small := templates(text)
		_, large := templates(`{"items": [` + text + "]}" + mebibyte)
		if small == nil || large == nil || small.Error() != large.Error() {
			t.Errorf("with %s, a small file gives %v, and a large one %v", change[1], small, large)
		}
	}
}

func TestOnlyJSONListsMayBeTooLargeForMemory(t *testing.T) {
	const count = maxInMemory>>20 + 2
	large := func(start, repeated, end string) io.Reader {
		parts := []io.Reader{strings.NewReader(start)}
		for range count {
			parts = append(parts, strings.NewReader(repeated), strings.NewReader(mebibyte))
		}
		return io.MultiReader(append(parts, strings.NewReader(end))...)
	}
	if seen, err := visited(large(`{"kind": "PodList", "items": [`, "{},", "{}]}")); err != nil || strings.Count(seen, "Pod/") != count+1 {
		t.Errorf("a list: visited %q, error %v", seen, err)
	}
	if _, err := visited(large(`{"items": [{"kind": "`, "", "")); err == nil || !strings.Contains(err.Error(), "an object is larger than 128 MiB") {
		t.Errorf("an item: error = %v", err)
	}
	if _, err := visited(large("items:", "\n- {}", "")); err == nil || !strings.Contains(err.Error(), "YAML is read up to 128 MiB; save the objects with kubectl get -o json") {
		t.Errorf("YAML: error = %v", err)
	}
}

func TestAPipeIsRefusedAtTheLimit(t *testing.T) {
	_, err := visited(&meter{source: strings.NewReader(podYAML), done: maxFileSize - 9})
	if err == nil || !strings.Contains(err.Error(), "in.yaml: larger than 16 GiB") {
		t.Errorf("error = %v", err)
	}
}

func TestReadTakesFoldersAndStdin(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"a.YML": edit("web", "a"), "b.json": podJSON, "notes.txt": "not: [yaml"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var names []string
	err := Read([]string{dir, "-"}, strings.NewReader(edit("web", "piped")), nil, func(o *Object) error {
		names = append(names, o.Name)
		return nil
	})
	if want := []string{"a", "web", "piped"}; err != nil || !slices.Equal(names, want) {
		t.Errorf("read %q, error %v; want %q", names, err, want)
	}
}

func TestALargeFileIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "large.yaml")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(path, maxFileSize+1); err != nil {
		t.Fatal(err)
	}
	if err := Read([]string{path}, nil, nil, nil); err == nil || !strings.Contains(err.Error(), "large.yaml: larger than 16 GiB") {
		t.Errorf("error = %v", err)
	}
}
