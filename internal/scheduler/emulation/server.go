package emulation

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	schedulingapi "k8s.io/api/scheduling/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

const (
	requestTimeout = 10 * time.Second
	// retryPeriod is the pause after a failed request at start-up, and between the answers that confirm a change.
	retryPeriod = time.Second
	// checkPeriod is how often a running scheduler asks what the server offers.
	checkPeriod = 15 * time.Second
	// confirmations is how many answers in a row must agree before the scheduler restarts. While a
	// control plane is being upgraded, old and new servers answer at the same address.
	confirmations = 10
)

// Why the scheduler cannot have PodGroups.
var (
	errNotServed = errors.New("the API server does not serve podgroups in " + schedulingapi.SchemeGroupVersion.String())
	errNoRight   = errors.New("the scheduler's account may not list podgroups in " + schedulingapi.GroupName)
)

// isDefinite tells a lasting reason from a request that has merely failed.
func isDefinite(err error) bool { return errors.Is(err, errNotServed) || errors.Is(err, errNoRight) }

// offer is what an API server has for the scheduler.
type offer struct {
	// release is the major and minor version whose APIs the server has.
	release *version.Version
	// noPodGroups says why the scheduler cannot read PodGroups, or is nil if it can.
	noPodGroups error
}

// server asks an API server what it offers.
type server struct {
	address string
	client  *discovery.DiscoveryClient
}

// newServer has to make its client before the feature gates are set. client-go reads two gates of its
// own for that, and logs a harmless warning if the emulated version then changes them.
func newServer(config *rest.Config) (*server, error) {
	config.Timeout = requestTimeout
	config.WarningHandlerWithContext = rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return noKeepAlive{next} })
	client, err := discovery.NewDiscoveryClientForConfig(rest.AddUserAgent(config, "scheduler"))
	return &server{config.Host, client}, err
}

// noKeepAlive gives each request a new connection, which a load balancer may pass to another server.
type noKeepAlive struct{ next http.RoundTripper }

func (t noKeepAlive) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Close = true
	return t.next.RoundTrip(request)
}

// ask fails only if the server does not tell its release.
func (s *server) ask(ctx context.Context) (offer, error) {
	info, err := s.client.ServerVersionWithContext(ctx)
	if err != nil {
		return offer{}, err
	}
	text := info.GitVersion
	// A server that itself emulates an older release lacks the APIs of the one in its gitVersion.
	if info.EmulationMinor != "" {
		text = info.EmulationMajor + "." + info.EmulationMinor
	}
	release, err := version.ParseMajorMinor(text)
	if err != nil {
		return offer{}, err
	}
	if release.LessThan(firstWithPodGroups) {
		return offer{release, errNotServed}, nil
	}
	return offer{release, s.tryPodGroups(ctx)}, nil
}

// tryPodGroups lists PodGroups as the scheduler's informer would, since the scheduler binds
// nothing until that has succeeded. Discovery comes first, so that a server without them logs no denial.
func (s *server) tryPodGroups(ctx context.Context) error {
	const resource = "podgroups"
	groupVersion := schedulingapi.SchemeGroupVersion.String()
	served, err := s.client.ServerResourcesForGroupVersionWithContext(ctx, groupVersion)
	if err == nil {
		if !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == resource }) {
			return errNotServed
		}
		err = s.client.RESTClient().Get().AbsPath("apis", groupVersion, resource).Param("limit", "1").Do(ctx).Error()
	}
	switch {
	case apierrors.IsNotFound(err):
		return errNotServed
	case apierrors.IsForbidden(err):
		return errNoRight
	}
	return err
}

// waitForOffer is ask, repeated until the server answers. It logs each new cause of failure.
func (s *server) waitForOffer(ctx context.Context) (offer, error) {
	for logged := ""; ; {
		latest, err := s.ask(ctx)
		if err == nil {
			return latest, nil
		}
		if err.Error() != logged {
			logged = err.Error()
			klog.FromContext(ctx).Error(err, "Waiting for the API server to tell its version", "address", s.address)
		}
		if !sleep(ctx, retryPeriod) {
			return offer{}, context.Cause(ctx)
		}
	}
}

// waitForChange returns the server's offer once the scheduler no longer suits it, or nil if the
// context ends first.
func (s *server) waitForChange(ctx context.Context, suits func(offer) bool) *offer {
	for agreed, pause := 0, checkPeriod; sleep(ctx, pause); {
		latest, err := s.ask(ctx)
		if err != nil || suits(latest) {
			agreed, pause = 0, checkPeriod
			continue
		}
		agreed++
		if agreed == confirmations {
			return &latest
		}
		pause = retryPeriod
	}
	return nil
}

// sleep reports whether the time passed before the context ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
