package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/numafit/numafit/pkg/nrtupdater"
)

// resolve returns the options on a host that has these folders. It starts nothing.
func resolve(t *testing.T, folders []string, env map[string]string, args ...string) (nrtupdater.Options, string, error) {
	t.Helper()
	root := t.TempDir()
	for _, folder := range folders {
		if err := os.MkdirAll(filepath.Join(root, folder), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	f, err := parseFlags(append([]string{"-no-publish"}, args...), host{program, root, func(name string) string { return env[name] }}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	options, err := f.resolve(io.Discard)
	return options, root, err
}

func TestHostPathsAreFound(t *testing.T) {
	const plain, mounted = "/var/lib/kubelet", "/host-var/lib/kubelet"
	for want, folders := range map[string][]string{
		"/sys " + plain + " " + plain + "/pod-resources/kubelet.sock":          nil,
		"/host-sys " + mounted + " " + mounted + "/pod-resources/kubelet.sock": {"host-sys", mounted},
		"/sys " + mounted + " " + mounted + "-podresources/kubelet.sock":       {mounted, mounted + "-podresources"},
		"/sys " + mounted + " " + mounted + "/pod-resources/kubelet.sock":      {mounted + "/pod-resources", mounted + "-podresources"},
	} {
		o, root, err := resolve(t, folders, nil, "-kubelet-config-uri=file://config")
		if got := strings.ReplaceAll(o.Sysfs+" "+o.KubeletStateDir+" "+o.PodResourcesSocket, root, ""); err != nil || got != want {
			t.Errorf("with %v: got %s and error %v, want %s", folders, got, err, want)
		}
	}
}

func TestTheDefaultConfigURIComesFromTheNodesAddress(t *testing.T) {
	for address, want := range map[string]string{
		"192.0.2.1":     "https://192.0.2.1:10250/configz",
		"2001:db8::1":   "https://[2001:db8::1]:10250/configz",
		"[2001:db8::1]": "https://[2001:db8::1]:10250/configz",
		"":              "",
	} {
		o, _, err := resolve(t, nil, map[string]string{"NODE_ADDRESS": address})
		if o.KubeletConfigURI != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q and error %v, want %q", address, o.KubeletConfigURI, err, want)
		}
	}
}

func TestFlagsTakeOneDashOrTwo(t *testing.T) {
	o, _, err := resolve(t, nil, map[string]string{"NODE_NAME": "n", "KUBERNETES_NAMESPACE": "nfd"},
		"--sleep-interval", "3s", "-watch-namespace=rt", "--pods-fingerprint=false", "-kubelet-state-dir=", "--publish-features",
		"--kubelet-config-uri=file:///config", "-api-auth-token-file", "/token", "-v=0")
	if err != nil || o.NodeName != "n" || o.Interval != 3*time.Second || o.Namespace != "rt" || !o.NoFingerprint ||
		o.KubeletStateDir != "" || o.FeatureNamespace != "nfd" || o.KubeletTokenFile != "/token" || o.Cluster != nil {
		t.Errorf("got %+v and error %v", o, err)
	}
}

func TestThePortsOfEachNFDRelease(t *testing.T) {
	for name, c := range map[string]struct {
		command, args string
		want          []int
	}{
		"our own":                     {program, "", []int{8080}},
		"the charts of v0.15, v0.16":  {nfdCommand, "-metrics=9000", []int{9000, 8082}},
		"the chart of v0.17":          {nfdCommand, "-metrics=8081 -grpc-health=9001", []int{8081, 9001}},
		"later charts":                {nfdCommand, "-port=9000", []int{9000}},
		"kustomize, for all releases": {nfdCommand, "", []int{8080, 8081, 8082}},
	} {
		f, err := parseFlags(strings.Fields(c.args), host{c.command, t.TempDir(), nil}, io.Discard)
		if err != nil {
			t.Fatal(err)
		}
		var got []int
		for _, port := range f.ports {
			got = append(got, port.Number)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got the ports %v, want %v", name, got, c.want)
		}
	}
}

func TestOnlyAnEmptyFlagTurnsTheFallbackOff(t *testing.T) {
	for args, want := range map[string]bool{"": false, "-kubelet-config-fallback=/etc/kubelet.json": false, "-kubelet-config-fallback=": true} {
		o, _, err := resolve(t, nil, map[string]string{"NODE_ADDRESS": "192.0.2.1"}, strings.Fields(args)...)
		if err != nil || o.NoKubeletConfigFallback != want {
			t.Errorf("%q: got %t and error %v, want %t", args, o.NoKubeletConfigFallback, err, want)
		}
	}
}
