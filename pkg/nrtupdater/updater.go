// Package nrtupdater publishes a node's NodeResourceTopology: its NUMA zones, what is free in each, the
// kubelet's settings, and which pods those figures account for.
//
// It is all of the nrt-updater command except for the flags, for those who run it inside an agent of their
// own. It logs to the logger in the context.
package nrtupdater

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/numafit/numafit/internal/updater/cluster"
	"github.com/numafit/numafit/internal/updater/snapshot"
)

// Options say where an Updater reads and writes. No path has a default.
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
	// KubeletConfigDir is a folder of drop-ins to merge over a config file.
	KubeletConfigDir string
	// KubeletCAFile holds the authorities for the kubelet's certificate. If it is empty, the certificate
	// is not checked.
	KubeletCAFile string
	// KubeletTokenFile holds the token for /configz. If it does not exist, Cluster's client certificate is used.
	KubeletTokenFile string

	// Namespace, if set, leaves the pods of all other namespaces out of the counts.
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

func (o *Options) validate() error {
	switch {
	case o.NodeName == "":
		return errors.New("no node name")
	case o.Cluster == nil && o.Output == nil:
		return errors.New("neither a cluster nor an output to publish to")
	case o.Sysfs == "":
		return errors.New("no sysfs path")
	case o.PodResourcesSocket == "":
		return errors.New("no podresources socket")
	case o.Interval < 0:
		return fmt.Errorf("the scan interval is negative: %s", o.Interval)
	}
	if faults := validation.IsDNS1123Subdomain(o.NodeName); len(faults) > 0 {
		return fmt.Errorf("node name %q: %s", o.NodeName, strings.Join(faults, "; "))
	}
	for _, namespace := range []string{o.Namespace, o.FeatureNamespace} {
		if faults := validation.IsDNS1123Label(namespace); namespace != "" && len(faults) > 0 {
			return fmt.Errorf("namespace %q: %s", namespace, strings.Join(faults, "; "))
		}
	}
	if o.FeatureNamespace != "" && len(o.NodeName) > validation.LabelValueMaxLength {
		return fmt.Errorf("a NodeFeature names its node in a label, so the name may have at most %d characters", validation.LabelValueMaxLength)
	}
	return nil
}

// Updater keeps one node's objects up to date. Call either Run or RunOnce, one time.
type Updater struct {
	options Options
	// client is nil without a cluster.
	client    *cluster.Client
	status    *status
	scanner   *scanner
	publisher *publisher

	// changed asks for a scan, and disturbed for a look at what the API server has.
	changed, disturbed signal
}

// New checks the options and returns an Updater. It reads nothing from the node or the cluster.
func New(options Options) (*Updater, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	u := &Updater{options: options, status: newStatus(), changed: newSignal(), disturbed: newSignal()}
	var err error
	if options.Cluster != nil {
		if u.client, err = cluster.New(options.Cluster, options.NodeName); err != nil {
			return nil, fmt.Errorf("setting up the API client: %w", err)
		}
	}
	if u.scanner, err = newScanner(&u.options, u.status, u.changed.raise); err != nil {
		return nil, err
	}
	u.publisher = newPublisher(&u.options, u.client, u.status, u.disturbed.raise)
	return u, nil
}

// Handler serves /healthz, /readyz and /metrics.
func (u *Updater) Handler() http.Handler { return u.status.handler() }

// RunOnce publishes the node's state and returns. It waits only for sources that disagree, as they do in
// the middle of an admission, and returns any other fault as an error.
func (u *Updater) RunOnce(ctx context.Context) error {
	defer u.scanner.close()
	u.status.silent = true
	for attempt := 0; ; attempt++ {
		pods, err := u.listPods(ctx)
		if err != nil {
			return err
		}
		report, err := u.scanner.scan(ctx, pods, false)
		if err == nil {
			if err := u.publisher.prepare(ctx, report); err != nil {
				return err
			}
			_, err := u.publisher.publish(ctx)
			return err
		}
		if !errors.Is(err, snapshot.ErrUnsettled) && (!throttled(err) || attempt >= throttledAttempts) {
			return err
		}
		if !sleep(ctx, backoff(attempt, 4*firstRescan, 2*unsettledRescan)) {
			return ctx.Err()
		}
	}
}
