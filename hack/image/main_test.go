package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"log"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

// newRepository returns the name of a repository in an empty registry.
func newRepository(t *testing.T) string {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String() + "/team/numafit"
}

func TestPushLeavesATagThatHoldsAnotherImage(t *testing.T) {
	repository := newRepository(t)
	push := func(revision string) error {
		return run([]string{"-push", "-name", repository, "-version", "v1", "-revision", revision, binaries(t, "amd64")}, io.Discard)
	}
	check(t, push("first"))
	// The same build may be pushed again.
	check(t, push("first"))
	if err := push("second"); err == nil || !strings.Contains(err.Error(), "already holds another image") {
		t.Errorf("pushing another build gives the error %v", err)
	}

	tag, err := name.NewTag(repository + ":v1")
	check(t, err)
	image, err := remote.Image(tag)
	check(t, err)
	config, err := image.ConfigFile()
	check(t, err)
	if got := config.Config.Labels["org.opencontainers.image.revision"]; got != "first" {
		t.Errorf("the tag holds the %s build", got)
	}
}

func TestPushServesEachArchitectureItsOwnBinaries(t *testing.T) {
	repository := newRepository(t)
	for _, tc := range []struct{ name, want string }{
		{repository, repository + ":v1.2.3_7"},
		{repository + ":canary", repository + ":canary"},
	} {
		var out bytes.Buffer
		check(t, run([]string{"-push", "-name", tc.name, "-version", "v1.2.3+7", binaries(t, "amd64"), binaries(t, "arm64")}, &out))

		tag, err := name.NewTag(tc.want)
		check(t, err)
		pushed, err := remote.Head(tag)
		check(t, err)
		if want := "Pushed " + tc.want + "@" + pushed.Digest.String() + "\n"; out.String() != want {
			t.Errorf("output = %q, want %q", &out, want)
		}
		for _, arch := range []string{"amd64", "arm64"} {
			image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
			check(t, err)
			checkImage(t, image, arch)
		}
	}
}

func TestArchiveIsReproducibleAndReadsAsOCIAndAsDocker(t *testing.T) {
	write := func() (string, []byte) {
		filename := filepath.Join(t.TempDir(), "dist", "image.tar")
		check(t, run([]string{"-archive", filename, "-name", "localhost/numafit", "-version", "v1.2.3", binaries(t, "arm64")}, io.Discard))
		content, err := os.ReadFile(filename)
		check(t, err)
		return filename, content
	}
	filename, content := write()
	if _, again := write(); !bytes.Equal(content, again) {
		t.Error("equal binaries gave different archives")
	}

	tag, err := name.NewTag("localhost/numafit:v1.2.3")
	check(t, err)
	image, err := tarball.ImageFromPath(filename, &tag)
	check(t, err)
	checkImage(t, image, "arm64")

	dir := t.TempDir()
	for path, content := range readTar(t, bytes.NewReader(content)) {
		check(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(path)), 0o755))
		check(t, os.WriteFile(filepath.Join(dir, path), []byte(content), 0o644))
	}
	index, err := layout.ImageIndexFromPath(dir)
	check(t, err)
	check(t, validate.Index(index))
	manifest, err := index.IndexManifest()
	check(t, err)
	if got := manifest.Manifests[0].Annotations["io.containerd.image.name"]; got != tag.Name() {
		t.Errorf("containerd would import it as %q, want %q", got, tag.Name())
	}
}

func TestMistakesAreNamed(t *testing.T) {
	archive := filepath.Join(t.TempDir(), "image.tar")
	for want, args := range map[string][]string{
		"is not REGISTRY/REPOSITORY": {"-name", "localhost/Numa Fit", binaries(t, "amd64")},
		"is not ARCH=DIR":            {"-name", "localhost/numafit", "amd64"},
		"scheduler: no such file":    {"-name", "localhost/numafit", "amd64=" + t.TempDir()},
		"-archive with one":          {"-name", "localhost/numafit", binaries(t, "amd64"), binaries(t, "arm64")},
	} {
		err := run(append([]string{"-archive", archive, "-version", "v1"}, args...), io.Discard)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: error = %v, want one with %q", args, err, want)
		}
	}
}

// binaries writes stand-ins for everything in bin/ and returns the ARCH=DIR argument.
func binaries(t *testing.T, arch string) string {
	t.Helper()
	dir := t.TempDir()
	for _, command := range append([]string{"sandbox"}, commands...) {
		check(t, os.WriteFile(filepath.Join(dir, command), []byte(command+" for "+arch), 0o700))
	}
	return arch + "=" + dir
}

func checkImage(t *testing.T, image v1.Image, arch string) {
	t.Helper()
	check(t, validate.Image(image))
	config, err := image.ConfigFile()
	check(t, err)
	if config.Architecture != arch || config.Config.User != "65532:65532" || config.Config.Env[0] != "PATH=/usr/local/bin" {
		t.Errorf("config = %+v, want %s, a user other than root and the commands on the path", config, arch)
	}
	root := mutate.Extract(image)
	defer root.Close()
	want := map[string]string{
		"usr/local/bin/scheduler":            "scheduler for " + arch,
		"usr/local/bin/nrt-updater":          "nrt-updater for " + arch,
		"usr/local/bin/controller":           "controller for " + arch,
		"usr/local/bin/kubectl-numa":         "kubectl-numa for " + arch,
		"usr/local/bin/nfd-topology-updater": "-> nrt-updater",
		"usr/local/bin/nfd-master":           "-> controller",
		"usr/local/bin/nfd-gc":               "-> controller",
		"usr/local/bin/kube-scheduler":       "-> scheduler",
		"bin/kube-scheduler":                 "-> ../usr/local/bin/scheduler",
	}
	if got := readTar(t, root); !maps.Equal(got, want) {
		t.Errorf("files = %v, want %v", got, want)
	}
}

// readTar returns the content of each file, and "-> TARGET" for each link.
func readTar(t *testing.T, r io.Reader) map[string]string {
	t.Helper()
	files := map[string]string{}
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		check(t, err)
		switch header.Typeflag {
		case tar.TypeSymlink:
			files[header.Name] = "-> " + header.Linkname
		case tar.TypeReg:
			content, err := io.ReadAll(archive)
			check(t, err)
			files[header.Name] = string(content)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
