package kubeletfiles

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/checkpoint"
)

const (
	requestTimeout = 5 * time.Second
	reconnectDelay = time.Second
)

// ErrNoAnswer means that the serving process is away, which says nothing about the files.
var ErrNoAnswer = errors.New("the process that serves the kubelet's files does not answer")

// Client asks a process that runs Serve.
type Client struct {
	http *http.Client
}

// NewClient returns a client that connects on demand.
func NewClient(socket string) *Client {
	return &Client{&http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}}
}

// Checkpoints implements Source.
func (c *Client) Checkpoints() (checkpoint.Files, error) {
	return ask[checkpoint.Files](c, checkpointsPath)
}

// Settings implements Source.
func (c *Client) Settings() (nrt.Kubelet, error) { return ask[nrt.Kubelet](c, settingsPath) }

// Certificate implements Source.
func (c *Client) Certificate() ([]byte, error) { return ask[[]byte](c, certificatePath) }

// Watch calls notify for each change to one of the server's Paths, until ctx ends. When the server comes, and
// for as long as it is away, it calls notify with an empty path.
func (c *Client) Watch(ctx context.Context, notify func(path string)) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		// The scan that follows reports the cause.
		defer notify("")
		body, err := c.get(ctx, changesPath)
		if err != nil {
			return
		}
		defer body.Close()
		var path string
		for changes := json.NewDecoder(body); changes.Decode(&path) == nil; {
			notify(path)
		}
	}, reconnectDelay)
}

func ask[T any](c *Client, path string) (T, error) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	var result reply[T]
	body, err := c.get(ctx, path)
	if err == nil {
		defer body.Close()
		err = json.NewDecoder(body).Decode(&result)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("%w: %w", ErrNoAnswer, err)
	case result.Fault != "":
		err = errors.New(result.Fault)
	}
	return result.Value, err
}

func (c *Client) get(ctx context.Context, path string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://kubelet-files"+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}
