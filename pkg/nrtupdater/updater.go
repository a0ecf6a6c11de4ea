// Package nrtupdater publishes a node's NodeResourceTopology: its NUMA zones, what is free in each, the
// kubelet's settings, and which pods those figures account for.
//
// The nrt-updater command runs it, and so can an agent of your own. It logs to the logger in the context.
package nrtupdater

import (
	"context"
	"net/http"

	"github.com/numafit/numafit/internal/updater"
)

// Options say where an Updater reads and writes. NodeName, Sysfs, PodResourcesSocket and KubeletConfigURI
// are required, and so is Cluster or Output. [updater.Options] describes each field.
type Options = updater.Options

// Updater keeps one node's objects up to date. Call either Run or RunOnce, one time.
type Updater struct {
	inner *updater.Updater
}

// New checks the options and returns an Updater. It reads nothing from the node or the cluster.
func New(options Options) (*Updater, error) {
	inner, err := updater.New(options)
	if err != nil {
		return nil, err
	}
	return &Updater{inner}, nil
}

// Handler serves /healthz, /readyz and /metrics.
func (u *Updater) Handler() http.Handler { return u.inner.Handler() }

// Run publishes until ctx ends. After any error it logs the cause once, reports it through Handler, and
// tries again.
func (u *Updater) Run(ctx context.Context) { u.inner.Run(ctx) }

// RunOnce publishes the node's state and returns. It retries while its sources disagree, as they do in
// the middle of an admission, and returns any other error.
func (u *Updater) RunOnce(ctx context.Context) error { return u.inner.RunOnce(ctx) }

// ServeKubeletFiles serves the kubelet's files on options.KubeletFilesSocket until ctx ends. An Updater with
// the same options can then run in a container that mounts none of them.
func ServeKubeletFiles(ctx context.Context, options Options) error {
	return updater.ServeKubeletFiles(ctx, options)
}
