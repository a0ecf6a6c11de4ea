package pathwatch

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestItFollowsAPathFromBeforeItsFolderExists(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "kubelet")
	file, other := filepath.Join(dir, "state"), filepath.Join(dir, "other")
	events := make(chan string, 100)
	w, err := New([]string{file}, func(path string) { events <- path })
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()

	for _, step := range []struct {
		change func() error
		want   string
	}{
		{func() error { return os.Mkdir(dir, 0o700) }, dir},
		{func() error {
			if err := os.WriteFile(other, nil, 0o600); err != nil {
				return err
			}
			return os.Rename(other, file)
		}, file},
		{func() error { return os.WriteFile(file, []byte("new"), 0o600) }, file},
	} {
		if err := w.Renew(); err != nil {
			t.Fatal(err)
		}
		if err := step.change(); err != nil {
			t.Fatal(err)
		}
		select {
		case got := <-events:
			if got != step.want {
				t.Fatalf("got an event for %s, want %s", got, step.want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("no event for %s", step.want)
		}
	}
}
