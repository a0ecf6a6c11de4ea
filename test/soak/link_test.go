package soak

import (
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/test/integration/harness"
)

// link is one program's way to the API server. It injects the faults of the network, and records
// when the program was blind: when it cannot have known of changes in the cluster.
type link struct {
	proxy *sandbox.Proxy
	next  http.RoundTripper
	// needed are the resources that the program has to watch in order to see.
	needed []string

	mu sync.Mutex
	// Until these times requests fail, requests are held back, and watches deliver nothing.
	downUntil, slowUntil, lagUntil time.Time
	// Until slowClaimsUntil the watch of claims delivers nothing, and some of their writes are held back.
	slowClaimsUntil time.Time
	// afterLostReply, if not 0, has the next binding lose its reply, and the watches lag for so long.
	afterLostReply time.Duration
	watches        map[string]int
	// unwatchedSince is when a needed watch was last lost.
	unwatchedSince time.Time
	blind          []period
	// bindings has, by pod, when its last binding arrived here.
	bindings map[string]time.Time
}

type period struct{ from, to time.Time }

func newLink(h *harness.Harness, needed ...string) *link {
	l := &link{needed: needed, watches: map[string]int{}, bindings: map[string]time.Time{}, unwatchedSince: time.Now()}
	config := rest.CopyConfig(h.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		l.next = next
		return l
	})
	var err error
	l.proxy, err = h.NewProxy(&sandbox.Identity{Config: config})
	h.Must(err)
	return l
}

// extend makes one of the link's faults last for at least d from now.
func (l *link) extend(until *time.Time, d time.Duration) {
	l.noteBlind(d)
	l.mu.Lock()
	defer l.mu.Unlock()
	if end := time.Now().Add(d); end.After(*until) {
		*until = end
	}
}

func (l *link) left(until *time.Time) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Until(*until)
}

func (l *link) cutFor(d time.Duration) {
	l.extend(&l.downUntil, d)
	l.proxy.Cut()
}

func (l *link) delayRequestsFor(d time.Duration) { l.extend(&l.slowUntil, d) }

func (l *link) lagWatchesFor(d time.Duration) { l.extend(&l.lagUntil, d) }

func (l *link) slowClaimsFor(d time.Duration) { l.extend(&l.slowClaimsUntil, d) }

func (l *link) loseNextBindingsReply(lag time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.afterLostReply = lag
}

var errCut = errors.New("the link is cut")

// RoundTrip carries a request from the proxy to the API server.
func (l *link) RoundTrip(request *http.Request) (*http.Response, error) {
	if l.left(&l.downUntil) > 0 {
		return nil, errCut
	}
	resource := path.Base(request.URL.Path)
	var lag time.Duration
	if resource == "binding" {
		lag = l.noteBinding(path.Base(path.Dir(request.URL.Path)))
	}
	time.Sleep(l.left(&l.slowUntil))
	if request.Method == http.MethodPut && strings.Contains(request.URL.Path, "/resourceclaims/") && rand.IntN(2) == 0 {
		time.Sleep(l.left(&l.slowClaimsUntil))
	}

	if lag > 0 {
		// The binding is stored, and neither its reply nor the pod watch tells the scheduler so.
		l.lagWatchesFor(lag)
		if response, err := l.next.RoundTrip(request.WithContext(context.WithoutCancel(request.Context()))); err == nil {
			_ = response.Body.Close() // Nobody is to read it.
		}
		l.proxy.Cut()
		return nil, errCut
	}
	response, err := l.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusOK && (sandbox.Request{Query: request.URL.Query()}).Watch() {
		l.countWatch(resource, 1)
		response.Body = &watchBody{response.Body, l, resource}
	}
	return response, err
}

// noteBinding returns how long the watches are to lag if this binding is to lose its reply, and else 0.
func (l *link) noteBinding(pod string) (lag time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bindings[pod] = time.Now()
	lag, l.afterLostReply = l.afterLostReply, 0
	return lag
}

func (l *link) bindingOf(pod string) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bindings[pod]
}

func (l *link) boundPods() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.bindings))
}

type watchBody struct {
	io.ReadCloser
	link     *link
	resource string
}

func (b *watchBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	time.Sleep(b.link.left(&b.link.lagUntil))
	if b.resource == "resourceclaims" {
		time.Sleep(b.link.left(&b.link.slowClaimsUntil))
	}
	return n, err
}

func (b *watchBody) Close() error {
	b.link.countWatch(b.resource, -1)
	return b.ReadCloser.Close()
}

func (l *link) countWatch(resource string, change int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.watching()
	l.watches[resource] += change
	switch now := l.watching(); {
	case before && !now:
		l.unwatchedSince = time.Now()
	case now && !before:
		l.blind = append(l.blind, period{l.unwatchedSince, time.Now()})
	}
}

func (l *link) watching() bool {
	return !slices.ContainsFunc(l.needed, func(resource string) bool { return l.watches[resource] == 0 })
}

// noteBlind records that the program sees nothing for d from now.
func (l *link) noteBlind(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.blind = append(l.blind, period{time.Now(), time.Now().Add(d)})
}

// ordinaryLag is how far behind a program may be with no fault at all, on a busy machine.
const ordinaryLag = time.Second

// knewUpTo returns a time such that, at the time at, the program knew of all that came before it.
func (l *link) knewUpTo(at time.Time) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	periods := slices.Clone(l.blind)
	if !l.watching() {
		periods = append(periods, period{l.unwatchedSince, time.Now()})
	}
	// Going back in time, skip each period that leaves the program too little time to catch up.
	slices.SortFunc(periods, func(a, b period) int { return b.to.Compare(a.to) })
	for _, p := range periods {
		if p.from.Before(at) && p.to.After(at.Add(-ordinaryLag)) {
			at = p.from
		}
	}
	return at.Add(-ordinaryLag)
}
