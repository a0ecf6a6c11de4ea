// Package nrtupdater publishes a node's NodeResourceTopology: its NUMA zones, what is free in each, the
// kubelet's settings, and which pods those figures account for.
//
// It is the core of the nrt-updater command, for those who run it inside an agent of their
// own. It logs to the logger in the context.
package nrtupdater

import (
	"context"
	"io"
	"net/http"
	"path/filepath"
	"time"

	"k8s.io/client-go/rest"

	"github.com/numafit/numafit/internal/updater"
)

// Options say where an Updater reads and writes. Only KubeletConfigFallback has a default path.
type Options struct {
	// NodeName is required.
	NodeName string
	// Cluster is the API server. It may be nil if Output is set.
	Cluster *rest.Config
	// Output, if set, receives the objects as YAML, and nothing is written to the cluster.
	Output io.Writer

	// Sysfs is where the host's /sys is mounted. It is required.
	Sysfs string
	// PodResourcesSocket is the path of the kubelet's podresources socket. It is required.
	PodResourcesSocket string
	// KubeletStateDir is the kubelet's root folder. If it is empty, no checkpoint is read or watched.
	KubeletStateDir string
	// DevicePluginDir is searched for the device checkpoint when KubeletStateDir has none.
	DevicePluginDir string

	// KubeletConfigURI is the https URL of the kubelet's /configz, or its config file as file://PATH.
	// It is required.
	KubeletConfigURI string
	// KubeletConfigFallback is the kubelet's config file, to be read if /configz cannot be used. If it is
	// empty, that is config.yaml in KubeletStateDir.
	KubeletConfigFallback string
	// KubeletConfigDir is a folder of drop-ins to merge over a config file.
	KubeletConfigDir string
	// KubeletCAFile holds authorities for the kubelet's certificate. Cluster's CA and the kubelet's own
	// pki/kubelet.crt are trusted too. A peer that none of them vouches for gets no token.
	KubeletCAFile string
	// KubeletInsecureTLS sends the token to whoever answers at KubeletConfigURI.
	KubeletInsecureTLS bool
	// KubeletTokenFile holds the token for /configz. If it does not exist, Cluster's client certificate is used.
	KubeletTokenFile string

	// Namespace, if set, leaves the pods of all other namespaces out of the counts. What they hold then
	// looks free, so it is only for debugging.
	Namespace string
	// Exclude names resources to leave out of the object.
	Exclude []string
	// NoFingerprint leaves out the pod fingerprint.
	NoFingerprint bool
	// FeatureNamespace, if set, is where to keep a NodeFeature with the node's lasting NUMA facts.
	FeatureNamespace string
	// Interval is the period of the scans that back up events. Zero means none.
	Interval time.Duration
}

// Updater keeps one node's objects up to date. Call either Run or RunOnce, one time.
type Updater struct {
	inner *updater.Updater
}

// New checks the options and returns an Updater. It reads nothing from the node or the cluster.
func New(options Options) (*Updater, error) {
	if options.KubeletConfigFallback == "" && options.KubeletStateDir != "" {
		options.KubeletConfigFallback = filepath.Join(options.KubeletStateDir, "config.yaml")
	}
	inner, err := updater.New(updater.Options{
		NodeName:              options.NodeName,
		Cluster:               options.Cluster,
		Output:                options.Output,
		Sysfs:                 options.Sysfs,
		PodResourcesSocket:    options.PodResourcesSocket,
		KubeletStateDir:       options.KubeletStateDir,
		DevicePluginDir:       options.DevicePluginDir,
		KubeletConfigURI:      options.KubeletConfigURI,
		KubeletConfigFallback: options.KubeletConfigFallback,
		KubeletInsecureTLS:    options.KubeletInsecureTLS,
		KubeletConfigDir:      options.KubeletConfigDir,
		KubeletCAFile:         options.KubeletCAFile,
		KubeletTokenFile:      options.KubeletTokenFile,
		Namespace:             options.Namespace,
		Exclude:               options.Exclude,
		NoFingerprint:         options.NoFingerprint,
		FeatureNamespace:      options.FeatureNamespace,
		Interval:              options.Interval,
	})
	if err != nil {
		return nil, err
	}
	return &Updater{inner}, nil
}

// Handler serves /healthz, /readyz and /metrics.
func (u *Updater) Handler() http.Handler { return u.inner.Handler() }

// Run publishes until ctx ends. It outlasts every fault: it logs the cause once, reports it through
// Handler, and tries again.
func (u *Updater) Run(ctx context.Context) { u.inner.Run(ctx) }

// RunOnce publishes the node's state and returns. It waits only for sources that disagree, as they do in
// the middle of an admission, and returns any other fault as an error.
func (u *Updater) RunOnce(ctx context.Context) error { return u.inner.RunOnce(ctx) }
