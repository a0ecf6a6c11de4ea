package term

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestProgressShowsOnlyOnATerminal(t *testing.T) {
	t.Setenv("TERM", "xterm")
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()

	if NewProgress(terminal) == nil {
		t.Error("a terminal gets no progress")
	}
	if NewProgress(file) != nil || NewProgress(new(bytes.Buffer)) != nil {
		t.Error("output that is saved gets progress")
	}
	t.Setenv("TERM", "dumb")
	if NewProgress(terminal) != nil {
		t.Error("a terminal that cannot erase a line gets progress")
	}
}

func TestProgressIsOneShortLineThatIsErased(t *testing.T) {
	var out bytes.Buffer
	p := &Progress{out: &out, width: 12, last: time.Now().Add(time.Hour)}
	p.Showf("too soon")
	p.Clear()
	p.last = time.Time{}
	p.Showf("Reading %s", "cluster.yaml")
	p.Clear()
	if got, want := out.String(), eraseLine+"Reading clu"+eraseLine; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
