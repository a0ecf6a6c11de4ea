package kubeletconfig

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/test/fuzzbound"
)

const (
	header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	clean  = header + "topologyManagerPolicy: restricted\ncpuManagerPolicy: static\ncpuManagerPolicyOptions:\n  full-pcpus-only: \"true\"\n"
	asJSON = `{"apiVersion": "kubelet.config.k8s.io\/v1beta1", "kind": "KubeletConfiguration",
	"topologyManagerPolicy": "restricted", "cpuManagerPolicy": "static", "cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}`
)

func cleanSettings() nrt.Kubelet {
	return nrt.Kubelet{
		TopologyPolicy: "restricted", TopologyScope: "container", CPUPolicy: "static", MemoryPolicy: "None",
		CPUOptions: map[string]string{"full-pcpus-only": "true"},
	}
}

// folder returns a new folder with these files.
func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func inUTF16(text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, content := range map[string]string{
		"clean":                    clean,
		"CRLF":                     strings.ReplaceAll(clean, "\n", "\r\n"),
		"a byte order mark":        "\uFEFF" + clean,
		"UTF-16":                   inUTF16(clean),
		"comments and markers":     "# ours\n---\n# really\n---\n" + clean + "# end\n---\n",
		"a newer kubelet's fields": clean + "futureField: {a: [1]}\n",
		"an unquoted option":       strings.ReplaceAll(clean, `"`, ""),
		"empty values":             clean + "topologyManagerScope: \"\"\nfeatureGates:\n",
		"a key in the wrong case":  clean + "TopologyManagerScope: pod\n",
		"a key that is appended":   header + "cpuManagerPolicy: none\n" + strings.TrimPrefix(clean, header),
		"JSON":                     asJSON,
		"JSON with a mark":         "\uFEFF" + asJSON,
		"JSON in UTF-16":           inUTF16(asJSON),
		"a saved configz reply":    `{"kubeletconfig": ` + asJSON + "}",
	} {
		got, err := ReadFile(filepath.Join(folder(t, map[string]string{"config": content}), "config"), "")
		if diff := cmp.Diff(cleanSettings(), got); err != nil || diff != "" {
			t.Errorf("%s: error %v, difference %s", name, err, diff)
		}
	}
}

func TestABadFileIsNamedWithItsFault(t *testing.T) {
	for want, content := range map[string]string{
		"the file is empty":                         "# nothing\n",
		"not a kubelet configuration":               "excludeList: {}\n",
		"kind must be KubeletConfiguration":         "kind: Pod\n",
		"a tab character":                           header + "\tcpuManagerPolicy: static\n",
		"fields at the top level":                   "- a\n",
		"found several":                             clean + "---\n" + clean,
		"must be one of None, Static":               header + "memoryManagerPolicy: static\n",
		"topologyManagerScope must be a string":     header + "topologyManagerScope: [pod]\n",
		"cpuManagerPolicyOptions must be a map":     header + "cpuManagerPolicyOptions: a=b\n",
		`featureGates: "A" must be true or false`:   header + "featureGates: {A: maybe}\n",
		`PolicyOptions: "a" must have a single val`: header + "cpuManagerPolicyOptions: {a: [b]}\n",
		"the limit is 256 KiB":                      clean + strings.Repeat("#", maxSize),
	} {
		path := filepath.Join(folder(t, map[string]string{"config": content}), "config")
		if _, err := ReadFile(path, ""); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("got error %v, want the path and %q", err, want)
		}
	}
}

func TestASyntaxErrorGivesTheLineAndDoesNotQuoteIt(t *testing.T) {
	path := filepath.Join(folder(t, map[string]string{"config": header + "staticPodURLHeader: {Key: [hunter2]}\n  a: b: c\n"}), "config")
	if _, err := ReadFile(path, ""); err == nil || !strings.Contains(err.Error(), "line ") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got error %v", err)
	}
}

func TestDropInsMergeAsTheKubeletMergesThem(t *testing.T) {
	dir := folder(t, map[string]string{
		"config":            clean + "topologyManagerScope: pod\nfeatureGates: {A: true, B: true}\nmemoryManagerPolicy: wrong\n",
		"d/10-first.conf":   header + "topologyManagerPolicy: none\ncpuManagerPolicyOptions: {strict-cpu-reservation: 'true'}\n",
		"d/20/nested.conf":  header + "topologyManagerPolicy: best-effort\nmemoryManagerPolicy: Static\n",
		"d/9-last.conf":     header + "topologyManagerScope: null\nfeatureGates: {A: false, B: null}\n",
		"d/99-ignored.yaml": "not read",
	})
	want := nrt.Kubelet{
		TopologyPolicy: "best-effort", TopologyScope: "container", CPUPolicy: "static", MemoryPolicy: "Static",
		CPUOptions:   map[string]string{"full-pcpus-only": "true", "strict-cpu-reservation": "true"},
		FeatureGates: map[string]bool{"A": false},
	}
	got, err := ReadFile(filepath.Join(dir, "config"), filepath.Join(dir, "d"))
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, difference %s", err, diff)
	}
}

func TestABadDropInIsNamed(t *testing.T) {
	for want, content := range map[string]string{
		"a.conf: a drop-in needs an apiVersion": "cpuManagerPolicy: none\n",
		"a.conf: topologyManagerScope is":       header + "topologyManagerScope: node\n",
	} {
		dir := folder(t, map[string]string{"config": clean, "d/a.conf": content, "d/b.conf": header})
		if _, err := ReadFile(filepath.Join(dir, "config"), filepath.Join(dir, "d")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

func TestConfigzNeverQuotesTheReply(t *testing.T) {
	const secret = "hunter2"
	for want, handler := range map[string]http.HandlerFunc{
		"nodes/configz":           func(w http.ResponseWriter, _ *http.Request) { http.Error(w, secret, http.StatusForbidden) },
		"enableDebuggingHandlers": func(w http.ResponseWriter, _ *http.Request) { http.Error(w, secret, http.StatusNotFound) },
		"302 Found":               func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/"+secret, http.StatusFound) },
		"not a JSON object":       func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, secret) },
		`no "kubeletconfig"`:      func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"a": %q}`, secret) },
		"the limit is 256 KiB":    func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat(secret, 1<<20)) },
	} {
		server := httptest.NewTLSServer(handler)
		_, err := (&Configz{URL: server.URL, Insecure: true}).Fetch(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("got error %v, want %q", err, want)
		}
		server.Close()
	}
}

func TestConfigzUsesAClientCertificateWhenThereIsNoToken(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"kubeletconfig": {"topologyManagerPolicy": "of-a-newer-kubelet"}}`)
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	defer server.Close()
	crt, key, err := cert.GenerateSelfSignedCertKey("updater", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	configz := Configz{
		URL: server.URL, TokenFile: filepath.Join(t.TempDir(), "absent"),
		Cluster:        rest.TLSClientConfig{CertData: crt, KeyData: key},
		OwnCertificate: func() ([]byte, error) { return server.Certificate().Raw, nil },
	}
	if got, err := configz.Fetch(t.Context()); err != nil || got.TopologyPolicy != "of-a-newer-kubelet" {
		t.Errorf("got %+v and error %v", got, err)
	}
}

// repeated returns a line for each number up to n.
func repeated(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func FuzzReadFile(f *testing.F) {
	f.Add(clean, header+"featureGates: {A: null}\n")
	f.Add(`{"kubeletconfig": `+asJSON+"}", asJSON)
	f.Add(clean+"a: &a {b: [x]}\nc: *a\n", header+"featureGates:\n G: true\n")
	f.Fuzz(readsWithinBounds)
}

// As seeds, these would leave the fuzzer time for only a few inputs.
func TestHugeFilesAreReadWithinBounds(t *testing.T) {
	readsWithinBounds(t, clean+repeated(300_000, "k%d: 1\n"), header)
	readsWithinBounds(t, clean+"featureGates:\n"+repeated(14_000, " G%d: true\n"), header+"featureGates:\n"+repeated(14_000, " H%d: true\n"))
	readsWithinBounds(t, clean+"a: &a "+strings.Repeat("x", 100_000)+"\n"+repeated(1000, "k%d: *a\n"), header)
	readsWithinBounds(t, clean+"a: "+strings.Repeat("{a: ", 9000)+strings.Repeat("}", 9000), header)
	deep := header + "a: " + strings.Repeat("{a: ", 190) + strings.Repeat("x", 200_000) + strings.Repeat("}", 190)
	readsWithinBounds(t, deep, deep)
}

func readsWithinBounds(t *testing.T, main, dropIn string) {
	dir := folder(t, map[string]string{"config": main, "d/a.conf": dropIn})
	defer fuzzbound.Start(t)()
	if k, err := parseConfigz([]byte(main)); err == nil && k.TopologyPolicy == "" {
		t.Errorf("%+v lacks its defaults", k)
	}
	switch k, err := ReadFile(filepath.Join(dir, "config"), filepath.Join(dir, "d")); {
	case err != nil && !strings.Contains(err.Error(), dir):
		t.Errorf("the error names no file: %v", err)
	case err == nil && (k.CPUPolicy != CPUNone && k.CPUPolicy != CPUStatic || k.TopologyScope == ""):
		t.Errorf("no kubelet would start with %+v", k)
	}
}
