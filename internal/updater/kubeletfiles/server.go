package kubeletfiles

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"

	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/updater/pathwatch"
)

// These are all of the requests. None takes an argument, so a client cannot name a file.
const (
	checkpointsPath = "/checkpoints"
	settingsPath    = "/settings"
	certificatePath = "/certificate"
	changesPath     = "/changes"
)

// reply is the result of one of Source's methods.
type reply[T any] struct {
	Value T
	Fault string
}

// Serve answers Clients on a Unix socket until ctx ends. It reads the files at each request, so that a scan
// sees all of its sources at nearly the same moment.
func Serve(ctx context.Context, files *Local, socket string) error {
	// A process that was killed has left its socket behind.
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == fs.ModeSocket {
		if err := os.Remove(socket); err != nil {
			return err
		}
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET "+checkpointsPath, answer(files.Checkpoints))
	mux.Handle("GET "+settingsPath, answer(files.Settings))
	mux.Handle("GET "+certificatePath, answer(files.Certificate))
	mux.HandleFunc("GET "+changesPath, func(w http.ResponseWriter, r *http.Request) { streamChanges(r.Context(), w, files.Paths()) })
	server := &http.Server{Handler: mux}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func answer[T any](read func() (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		value, err := read()
		result := reply[T]{Value: value}
		if err != nil {
			result.Fault = err.Error()
		}
		_ = json.NewEncoder(w).Encode(result) // The client reports a broken reply.
	}
}

// streamChanges sends each changed path as a JSON string until ctx ends. The first is empty, which means that
// anything may have changed.
func streamChanges(ctx context.Context, w http.ResponseWriter, paths []string) {
	changes := make(chan string)
	watcher, err := pathwatch.New(paths, func(path string) {
		select {
		case changes <- path:
		case <-ctx.Done():
		}
	})
	if err == nil {
		defer watcher.Close()
	}
	for path, warned := "", false; ; {
		// The client reads the files after this, so a file that is too new to be watched is not missed.
		if watcher != nil {
			err = watcher.Renew()
		}
		if err != nil && !warned {
			warned = true
			klog.FromContext(ctx).Info("Changes to the kubelet's files will be seen only on the timer", "err", err)
		}
		// Writing fails only once the client has gone, and that ends ctx.
		_ = json.NewEncoder(w).Encode(path)
		_ = http.NewResponseController(w).Flush()
		select {
		case path = <-changes:
		case <-ctx.Done():
			return
		}
	}
}
