package textfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// read returns the documents of a file's content as one JSON array.
func read(content string) (string, error) {
	text, err := ReadAll(strings.NewReader(content))
	if err != nil {
		return "", err
	}
	documents, err := Documents(text)
	if err != nil {
		return "", err
	}
	all, err := json.Marshal(documents)
	return string(all), err
}

func TestEveryWayOfSavingReadsTheSame(t *testing.T) {
	const plain = "a: true\n---\nb: 2\n"
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(plain)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	for name, content := range map[string]string{
		"plain":                    plain,
		"CRLF":                     strings.ReplaceAll(plain, "\n", "\r\n"),
		"a byte order mark":        "\ufeff" + plain,
		"UTF-16, little endian":    utf16(unicode.LittleEndian),
		"UTF-16, big endian":       utf16(unicode.BigEndian),
		"Latin-1 in a comment":     "# caf\xe9\n" + plain,
		"joined files":             "\ufeffa: true\n---\n\ufeffb: 2\n",
		"empty documents":          "---\n# nothing\n---\n" + plain + "...\n---\n",
		"a YAML 1.1 boolean":       "a: yes\n---\nb: 2",
		"a merged key, overridden": "a: true\n---\n<<: {b: 1}\nb: 2\n",
		"YAML in braces":           "{a: true}\n---\n{b: 2}\n",
		"JSON values":              "\t{\"a\": true}\r\n{\"b\": 2} null",
		"JSON as YAML documents":   "{\"a\": true}\n---\n{\"b\": 2}\n",
	} {
		t.Run(name, func(t *testing.T) {
			if got, err := read(content); err != nil || got != `[{"a":true},{"b":2}]` {
				t.Errorf("got %s, error %v", got, err)
			}
		})
	}
}

func TestAnErrorNamesTheLineAndTheCause(t *testing.T) {
	for _, tc := range []struct{ content, want string }{
		{"\x1f\x8b\x08\x00", "not text"},
		{"---\na: 1\n---\n\nb:\n\tc: 1\n", `line 6: found character that cannot start any token, near "b:\n\tc: 1"`},
		{"```yaml\na: 1\n```\n", "line 1: found character that cannot start any token, near \"```yaml\""},
		{"a: 1\nb:\u00a02\nc: 3\n", `line 2: could not find expected ':', near "a: 1\nb:\u00a02"`},
		{"a: 1\n\ufeff---\nb: 2\n", `line 2: could not find expected ':', near "a: 1\n\ufeff---"`},
		{"a: 1\n---\nb: .inf\n", "document 2: error converting YAML to JSON: json: unsupported value"},
		{"a: 1\n---\nb: 1\nb: 2\n", `line 4: "b" is already set on line 3`},
		{"kind: A\nkind: B\n", "put a line of --- between documents"},
		{"name: {{ .Release.Name }}\n", "line 1: a key is not plain text"},
		{"a: 1\r---\rb: 2\r", "lines must end in LF or CRLF"},
		{"{\n\"a\": 1]\n", "line 2: invalid character ']'"},
		{`{"a": [1`, "line 1: unexpected EOF"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			if _, err := read(tc.content); err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("error = %v", err)
			}
		})
	}
}

func keys(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "key%d: v\n", i)
	}
	return text.String()
}

func TestCostlyInputIsReadOrRefusedInLittleMemory(t *testing.T) {
	laughs := "l0: &l0 [x]\n"
	for i := 1; i < 40; i++ {
		laughs += fmt.Sprintf("l%d: &l%d [*l%d, *l%[3]d]\n", i, i, i-1)
	}
	repeat := func(size, times int) string {
		return "a: &a " + strings.Repeat("7", size) + "x\nb: [" + strings.Repeat("*a, ", times) + "]\n"
	}
	longKey := `{"` + strings.Repeat("k", 100) + `": `
	for _, tc := range []struct{ name, content, want string }{
		{"aliases of a long string", repeat(900_000, 1000), "too many values or aliases"},
		{"aliases after some JSON", `{"a": 1}` + "\n---\n" + repeat(900_000, 1000), "too many values or aliases"},
		{"aliases in braces", "{" + strings.Replace(repeat(900_000, 1000), "\n", ",", 1) + "}", "too many values or aliases"},
		{"aliases of aliases", laughs, "too many values or aliases"},
		{"aliases in many documents", strings.Repeat(repeat(2000, 500)+"---\n", 200), "too many values or aliases"},
		{"nothing but tiny values", "a: [" + strings.Repeat("{a},", 100_000) + "]", "too many values or aliases"},
		{"an alias of itself", "a: &a [*a]\n", "levels deep"},
		{"deep YAML", "a: " + strings.Repeat(longKey, 9000) + "1" + strings.Repeat("}", 9000), "levels deep"},
		{"deep JSON", strings.Repeat(longKey, 9000) + "1" + strings.Repeat("}", 9000), "levels deep"},
		{"brackets in a string", `{"a": "\"` + strings.Repeat("[", 9000) + `"}`, ""},
		{"50,000 keys", keys(50_000), ""},
		{"300,000 keys", keys(300_000), "the limit is 1 MiB"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := read(tc.content)
			runtime.ReadMemStats(&after)
			if (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
				t.Errorf("error = %v, want %q", err, tc.want)
			}
			if mib := (after.TotalAlloc - before.TotalAlloc) >> 20; mib > 150 {
				t.Errorf("allocated %d MiB", mib)
			}
		})
	}
}

func TestLenientDocumentWantsAtMostOne(t *testing.T) {
	if got, err := LenientDocument([]byte("# nothing\n---\n")); got != nil || err != nil {
		t.Errorf("no document: got %s, error %v", got, err)
	}
	if got, err := LenientDocument([]byte("---\na: 1\n---\n")); string(got) != `{"a":1}` || err != nil {
		t.Errorf("one document: got %s, error %v", got, err)
	}
	if _, err := LenientDocument([]byte("a: 1\n---\nb: 2\n")); err == nil {
		t.Error("two documents were accepted")
	}
}

func TestLenientDocumentTakesTheLastOfTwoEqualKeys(t *testing.T) {
	if got, err := LenientDocument([]byte("a: 1\nb: 2\na: 3\n")); string(got) != `{"a":3,"b":2}` || err != nil {
		t.Errorf("got %s, error %v", got, err)
	}
}

func TestReadNamesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	if _, err := Read(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: error = %v", err)
	}
	if err := os.WriteFile(path, make([]byte, MaxSize+1), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(path); !errors.Is(err, ErrTooLarge) || !strings.Contains(err.Error(), path) {
		t.Errorf("a large file: error = %v", err)
	}
}

func FuzzDocuments(f *testing.F) {
	for _, seed := range []string{"a: &a [1]\nb: *a\n---\n<<: {c: 1}\n", `{"a": "\"["} [2]`, "a: &a [*a]", "\xff\xfea\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		// JSON's longest escape has six bytes.
		if got, err := read(content); err == nil && len(got) > 6*(baseBudget+nodeCost*len(content)) {
			t.Errorf("%d bytes became %d", len(content), len(got))
		}
	})
}
