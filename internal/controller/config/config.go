// Package config reads the controller's command line and nfd-master's
// configuration file into one validated value.
package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/leaderelection"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"

	"github.com/numafit/numafit/internal/health"
)

// The names that -controllers accepts.
const (
	GC       = "gc"
	Features = "features"
	Groups   = "groups"
	Capacity = "capacity"
	Hold     = "hold"
)

// Config is everything that the controller can be told.
type Config struct {
	File

	Controllers          []string
	Kubeconfig           string
	Port                 int
	Instance             string
	Prune                bool
	ReleaseHolds         bool
	Version              bool
	EnableLeaderElection bool
	DisableAutoPrefix    bool
	GCInterval           time.Duration
	GCListSize           int64
	CapacitySettings     CapacitySettings

	// AsNFDMaster is set if the command was started under the name nfd-master.
	AsNFDMaster bool
	// InNFDsPlace is set under that name and under nfd-gc, where it has only NFD's rights.
	InNFDsPlace bool
	// Ports are where to serve the probes and metrics: Port, and those of NFD's older flags.
	Ports []health.Port
	// LabelPattern is LabelWhiteList, compiled. Nil allows every name.
	LabelPattern *regexp.Regexp
	// NamespaceSelector is Restrictions.NodeFeatureNamespaceSelector,
	// compiled. Nil selects every namespace.
	NamespaceSelector labels.Selector
	// Warnings describe settings that were ignored.
	Warnings []string
}

// File is the format of nfd-master.conf and of -options.
type File struct {
	NoPublish         bool           `json:"noPublish"`
	EnableTaints      bool           `json:"enableTaints"`
	ExtraLabelNs      []string       `json:"extraLabelNs"`
	DenyLabelNs       []string       `json:"denyLabelNs"`
	LabelWhiteList    string         `json:"labelWhiteList"`
	ResyncPeriod      Duration       `json:"resyncPeriod"`
	NfdAPIParallelism int            `json:"nfdApiParallelism"`
	InformerPageSize  int64          `json:"informerPageSize"`
	Restrictions      Restrictions   `json:"restrictions"`
	LeaderElection    LeaderElection `json:"leaderElection"`
	Klog              map[string]any `json:"klog"`
	// AutoDefaultNs is the opposite of the gate DisableAutoPrefix, which replaced it in NFD v0.18.
	AutoDefaultNs *bool `json:"autoDefaultNs"`
}

// Restrictions limit what NodeFeatures and rules may do to a node.
type Restrictions struct {
	NodeFeatureNamespaceSelector *metav1.LabelSelector `json:"nodeFeatureNamespaceSelector"`

	DisableLabels            bool `json:"disableLabels"`
	DisableAnnotations       bool `json:"disableAnnotations"`
	DisableExtendedResources bool `json:"disableExtendedResources"`
	DisableTaints            bool `json:"disableTaints"`
	DenyNodeFeatureLabels    bool `json:"denyNodeFeatureLabels"`
	AllowOverwrite           bool `json:"allowOverwrite"`
}

// LeaderElection is the timing of the lease.
type LeaderElection struct {
	LeaseDuration Duration `json:"leaseDuration"`
	RenewDeadline Duration `json:"renewDeadline"`
	RetryPeriod   Duration `json:"retryPeriod"`
}

// Duration reads "90s" or, as nfd-master does, a number of nanoseconds.
type Duration struct{ time.Duration }

// UnmarshalJSON implements json.Unmarshaler.
func (d *Duration) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &d.Duration) == nil {
		return nil
	}
	parsed, err := time.ParseDuration(strings.Trim(string(data), `"`))
	if err != nil {
		return fmt.Errorf("%s is not a duration such as 90s or 2h", data)
	}
	d.Duration = parsed
	return nil
}

// Default returns the settings of a controller that was told nothing.
func Default() *Config {
	return &Config{
		Controllers: []string{GC, Hold},
		Port:        8080,
		GCInterval:  time.Hour,
		GCListSize:  200,

		CapacitySettings: defaultCapacitySettings(),
		File: File{
			ResyncPeriod:      Duration{time.Hour},
			NfdAPIParallelism: 10,
			InformerPageSize:  200,
			Restrictions:      Restrictions{AllowOverwrite: true},
			LeaderElection: LeaderElection{
				LeaseDuration: Duration{15 * time.Second},
				RenewDeadline: Duration{10 * time.Second},
				RetryPeriod:   Duration{2 * time.Second},
			},
		},
	}
}

// Runs reports whether the named controller is switched on.
func (c *Config) Runs(name string) bool {
	return slices.Contains(c.Controllers, name)
}

// ForInstance prefixes a name that two instances must not share.
func (c *Config) ForInstance(name string) string {
	if c.Instance == "" {
		return name
	}
	return c.Instance + "." + name
}

// complete checks every setting and compiles those that need it.
func (c *Config) complete() error {
	var errs []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}

	require(len(c.Controllers) > 0, "-controllers is empty: choose from gc, hold, features, groups and capacity")
	for _, name := range c.Controllers {
		require(slices.Contains([]string{GC, Hold, Features, Groups, Capacity}, name),
			"-controllers: unknown controller %q: choose from gc, hold, features, groups and capacity", name)
	}
	c.CapacitySettings.check(require)
	for _, port := range c.Ports {
		require(port.Number >= 0 && port.Number <= 65535, "%s must be from 0 to 65535, not %d", port.Flag, port.Number)
	}
	require(len(validation.IsDNS1123Subdomain(strings.ToLower(c.ForInstance(nfd.AnnotationNs)))) == 0,
		"-instance %q cannot start an annotation's prefix: use letters, digits, '-' and '.'", c.Instance)
	require(c.GCInterval >= 0, "-gc-interval must not be negative, but is %s", c.GCInterval)
	require(c.GCListSize >= 0, "-list-size must not be negative, but is %d", c.GCListSize)
	require(c.NfdAPIParallelism > 0, "-nfd-api-parallelism (nfdApiParallelism) must be at least 1, not %d", c.NfdAPIParallelism)
	require(c.InformerPageSize >= 0, "-informer-page-size (informerPageSize) must not be negative, but is %d", c.InformerPageSize)
	// A bare 60 in the file is 60 ns, which would keep a core busy for good.
	require(c.ResyncPeriod.Duration == 0 || c.ResyncPeriod.Duration >= time.Millisecond,
		"-resync-period (resyncPeriod) must be 0 or at least 1ms, not %s: give it a unit, as in 60s", c.ResyncPeriod)

	lease := c.LeaderElection
	require(lease.RetryPeriod.Duration >= time.Millisecond &&
		lease.RenewDeadline.Seconds() > leaderelection.JitterFactor*lease.RetryPeriod.Seconds() &&
		lease.LeaseDuration.Duration > lease.RenewDeadline.Duration,
		"leaderElection needs leaseDuration (%s) > renewDeadline (%s) > 1.2 * retryPeriod (%s), and a retryPeriod of at least 1ms",
		lease.LeaseDuration, lease.RenewDeadline, lease.RetryPeriod)

	var err error
	if c.LabelWhiteList != "" {
		c.LabelPattern, err = regexp.Compile(c.LabelWhiteList)
		require(err == nil, "-label-whitelist (labelWhiteList): %w", err)
	}
	if selector := c.Restrictions.NodeFeatureNamespaceSelector; selector != nil {
		c.NamespaceSelector, err = metav1.LabelSelectorAsSelector(selector)
		require(err == nil, "restrictions.nodeFeatureNamespaceSelector: %w", err)
	}
	return errors.Join(errs...)
}
