// Package pathwatch reports changes to paths that need not exist yet, and that may be replaced by a rename.
package pathwatch

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/fsnotify/fsnotify"
)

// Watcher watches a fixed set of files and folders.
type Watcher struct {
	inner *fsnotify.Watcher
	paths []string
	done  chan struct{}
}

// New starts a watcher, which sees nothing before the first Renew. It calls notify from its own goroutine
// for a change to one of the paths, to an entry in one, or to a folder on the way to one. Empty paths
// are skipped.
func New(paths []string, notify func(path string)) (*Watcher, error) {
	w := &Watcher{done: make(chan struct{})}
	for _, path := range paths {
		if path == "" {
			continue
		}
		abs, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		w.paths = append(w.paths, abs)
	}
	var err error
	w.inner, err = fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watching files: %w", err)
	}
	go w.run(notify)
	return w, nil
}

// Renew watches what exists now. Call it before reading the paths, so that no change falls between.
func (w *Watcher) Renew() error {
	var errs []error
	for _, path := range w.paths {
		// The folder shows a rename over the path. The path itself shows a write through a bind mount or link.
		err := w.inner.Add(path)
		for dir := path; dir != filepath.Dir(dir); {
			dir = filepath.Dir(dir)
			if dirErr := w.inner.Add(dir); !errors.Is(dirErr, fs.ErrNotExist) {
				if err != nil && dirErr != nil {
					errs = append(errs, fmt.Errorf("watching %s: %w", dir, dirErr))
				}
				break
			}
		}
	}
	return errors.Join(errs...)
}

// Close stops the watcher. There is no call of notify after it.
func (w *Watcher) Close() {
	_ = w.inner.Close() // Nothing can be done about a descriptor that will not close.
	<-w.done
}

func (w *Watcher) run(notify func(path string)) {
	defer close(w.done)
	for {
		select {
		case event, ok := <-w.inner.Events:
			if !ok {
				return
			}
			if path := filepath.Clean(event.Name); w.concerns(path) {
				notify(path)
			}
		case _, ok := <-w.inner.Errors:
			if !ok {
				return
			}
			// The queue has overflowed, so anything may have changed.
			notify("")
		}
	}
}

func (w *Watcher) concerns(changed string) bool {
	for _, path := range w.paths {
		if changed == path || filepath.Dir(changed) == path || strings.HasPrefix(path, changed+string(filepath.Separator)) {
			return true
		}
	}
	return false
}
