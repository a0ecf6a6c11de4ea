package updater

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func writeConfig(t *testing.T, path, policy string) {
	t.Helper()
	if err := os.WriteFile(path, []byte("topologyManagerPolicy: "+policy), 0o600); err != nil {
		t.Fatal(err)
	}
}

func settingsFor(t *testing.T, o Options) *settings {
	t.Helper()
	s, err := newSettings(&o, o.kubeletFiles())
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAFileURIIsDecoded(t *testing.T) {
	for typed, name := range map[string]string{"my%20config": "my config", "my config": "my config", "100%": "100%", "a%2520": "a%20", "a#b?c": "a#b?c"} {
		dir := t.TempDir()
		writeConfig(t, filepath.Join(dir, name), "restricted")
		if err := settingsFor(t, Options{KubeletConfigURI: "file://" + dir + "/" + typed}).refresh(t.Context(), time.Now(), false); err != nil {
			t.Errorf("%s: %v", typed, err)
		}
	}
}

func TestAFileURINeedsNoEmptyHost(t *testing.T) {
	if path, isFile := (&Options{KubeletConfigURI: "file:/etc/config.yaml"}).configFile(); !isFile || path != "/etc/config.yaml" {
		t.Errorf("got %q, %t", path, isFile)
	}
}

func TestTheFileStandsInOnlyForALastingFailureOfConfigz(t *testing.T) {
	var code atomic.Int64
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(int(code.Load()))
		fmt.Fprint(w, `{"kubeletconfig": {"topologyManagerPolicy": "single-numa-node"}}`)
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "config.yaml")
	s := settingsFor(t, Options{KubeletConfigURI: server.URL, KubeletConfigFallback: file, KubeletInsecureTLS: true})
	now := time.Now()
	for _, step := range []struct {
		name      string
		code      int64
		file      string
		restarted bool
		// want is the policy and its source, if they are usable, and wantErr a part of the error.
		want, wantErr string
	}{
		{"there is no file", 403, "", true, "", "nodes/configz, which kubelets know from 1.33 on), and the fallback file cannot be used: open " + file},
		{"another failure", 500, "restricted", false, "", "500"},
		{"forbidden", 403, "restricted", false, "restricted from file", ""},
		{"an edit that the kubelet has not read", 403, "best-effort", false, "restricted from file", ""},
		{"a restart", 403, "best-effort", true, "best-effort from file", ""},
		{"the right arrives", 200, "best-effort", false, "single-numa-node from configz", ""},
		{"and is taken away", 403, "best-effort", false, "single-numa-node from configz", "403"},
		{"the debugging handlers are off", 404, "restricted", true, "restricted from file", ""},
		{"a kubelet that is starting", 401, "best-effort", true, "", "401"},
		{"and still fails", 401, "best-effort", false, "", "401"},
		{"and has failed for too long", 401, "best-effort", false, "best-effort from file", ""},
		{"and recovers", 200, "best-effort", false, "single-numa-node from configz", ""},
	} {
		if now = now.Add(configzGrace / 2); step.restarted {
			s.kubeletStarted(now)
		}
		code.Store(step.code)
		if step.file != "" {
			writeConfig(t, file, step.file)
		}
		err, got := s.refresh(t.Context(), now, true), ""
		if s.usable {
			got = s.kubelet.TopologyPolicy + " from " + s.source
		}
		if says := s.whyFallback != nil; s.usable && says != (s.source == fromFile) {
			t.Errorf("%s: the reason for the file is %v", step.name, s.whyFallback)
		}
		if got != step.want || (err != nil) != (step.wantErr != "") || err != nil && !strings.Contains(err.Error(), step.wantErr) {
			t.Errorf("%s: got %q and error %v, want %q and %q", step.name, got, err, step.want, step.wantErr)
		}
	}
}

func TestTheFallbackIsInTheKubeletsFolder(t *testing.T) {
	for _, tc := range []struct {
		options Options
		want    string
	}{
		{Options{KubeletStateDir: "/k"}, "/k/config.yaml"},
		{Options{}, ""},
		{Options{KubeletStateDir: "/k", NoKubeletConfigFallback: true}, ""},
		{Options{KubeletStateDir: "/k", KubeletConfigFallback: "/etc/kubelet.json"}, "/etc/kubelet.json"},
	} {
		if got := tc.options.localFiles().ConfigFile; got != tc.want {
			t.Errorf("%+v: got %q, want %q", tc.options, got, tc.want)
		}
	}
}
