package emulation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	schedulingapi "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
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
	// maxReply is far above the size of any answer that is decoded.
	maxReply = 64 << 10
)

// Why the scheduler cannot have PodGroups.
var (
	errNotServed = errors.New("the API server does not serve podgroups in " + schedulingapi.SchemeGroupVersion.String())
	errNoRight   = errors.New("the scheduler's account may not list podgroups in " + schedulingapi.GroupName)
)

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
	client *http.Client
	base   *url.URL
}

// newServer has to make its client before the feature gates are set. client-go reads two gates of its
// own for that, and a warning is logged if the emulated version then changes them. It does no harm.
func newServer(config *rest.Config) (*server, error) {
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(rest.AddUserAgent(config, "scheduler"))
	return &server{client: client, base: base}, err
}

// get decodes the answer for a path, unless into is nil. It returns the HTTP status, or 0 if there is none.
func (s *server) get(ctx context.Context, path, query string, into any) (status int, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	address := s.base.JoinPath(path)
	address.RawQuery = query
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return 0, err
	}
	// Each request gets a new connection, which a load balancer may give to another server.
	request.Close = true
	response, err := s.client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return response.StatusCode, fmt.Errorf("GET %s: %s", address, response.Status)
	}
	if into == nil {
		return http.StatusOK, nil
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxReply)).Decode(into); err != nil {
		return http.StatusOK, fmt.Errorf("reading the answer to GET %s: %w", address, err)
	}
	return http.StatusOK, nil
}

// ask fails only if the server does not tell its release.
func (s *server) ask(ctx context.Context) (offer, error) {
	var info apiversion.Info
	if _, err := s.get(ctx, "version", "", &info); err != nil {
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
	path := "apis/" + schedulingapi.SchemeGroupVersion.String()
	var served metav1.APIResourceList
	status, err := s.get(ctx, path, "", &served)
	if err == nil {
		if !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == resource }) {
			return errNotServed
		}
		status, err = s.get(ctx, path+"/"+resource, "limit=1", nil)
	}
	switch status {
	case http.StatusNotFound:
		return errNotServed
	case http.StatusForbidden:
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
			klog.FromContext(ctx).Error(err, "Waiting for the API server to tell its version")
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
		if agreed++; agreed == confirmations {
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
