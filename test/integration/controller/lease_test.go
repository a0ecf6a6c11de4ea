package controller

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/numafit/numafit/internal/sandbox"
)

const (
	nfdLease = "nfd-master.nfd.kubernetes.io"
	// longLease outlasts every wait, so that only a release can pass a lease on.
	longLease = "-options={leaderElection: {leaseDuration: 10m, renewDeadline: 5m, retryPeriod: 100ms}}"
)

func (c *cluster) startElected(flags ...string) *sandbox.Process {
	c.T.Helper()
	c.T.Cleanup(func() { c.remove("Lease", nfdLease) })
	return c.start(append([]string{features, "-enable-leader-election", longLease}, flags...)...)
}

// rival competes for nfd-master's lease with client-go's elector, as nfd-master does.
type rival struct {
	*leaderelection.LeaderElector
	// tries counts its reads of the lease.
	tries atomic.Int32
	// stop ends it, and releases the lease.
	stop func()
}

func (c *cluster) startRival() *rival {
	c.T.Helper()
	r, proxy := &rival{}, c.Proxy()
	proxy.Intercept(func(request sandbox.Request) int {
		if request.Method == http.MethodGet {
			r.tries.Add(1)
		}
		return 0
	})
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, "default", nfdLease,
		resourcelock.ResourceLockConfig{Identity: "some-host_1234"}, proxy.Config, time.Minute)
	c.Must(err)
	r.LeaderElector, err = leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: 10 * time.Minute, RenewDeadline: 5 * time.Minute, RetryPeriod: 100 * time.Millisecond, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
	})
	c.Must(err)
	ctx, cancel := context.WithCancel(c.T.Context())
	done := make(chan struct{})
	go func() { r.Run(ctx); close(done) }()
	r.stop = func() { cancel(); <-done }
	c.T.Cleanup(r.stop)
	return r
}

func (c *cluster) waitLeading(r *rival) {
	c.T.Helper()
	c.Eventually(func() error {
		if !r.IsLeader() {
			return errors.New("the rival does not lead")
		}
		return nil
	})
}

func (c *cluster) mustBeKeptOut(r *rival) {
	c.T.Helper()
	c.Eventually(func() error {
		if r.IsLeader() {
			c.T.Fatal("the rival leads beside the controller")
		}
		if r.tries.Load() < 3 {
			return errors.New("the rival has yet to try three times")
		}
		return nil
	})
}

func TestOnlyTheLeaderWorks(t *testing.T) {
	for name, prefix := range map[string]string{"": "", "blue": "blue."} {
		t.Run("instance="+name, func(t *testing.T) {
			c := newCluster(t)
			c.sizedNodes("a")
			leader := c.startElected("-instance=" + name)
			c.waitNode("a", sizedBy(prefix, "small"))
			standby := c.startElected("-instance=" + name)

			c.feature("a", "a", "{size: medium}")
			c.waitNode("a", sizedBy(prefix, "medium"))
			c.WaitMetric(standby, 0, metric+"node_update_requests_total")

			c.Must(leader.Stop(t.Context()))
			c.feature("a", "a", "{size: large}")
			c.waitNode("a", sizedBy(prefix, "large"))
		})
	}
}

func TestTheControllerAndNFDMasterExcludeEachOther(t *testing.T) {
	for name, prefix := range map[string]string{"": "", "blue": "blue."} {
		t.Run("instance="+name, func(t *testing.T) {
			c := newCluster(t)
			c.sizedNodes("a")
			before := c.startRival()
			c.waitLeading(before)

			p := c.startElected("-instance=" + name)
			c.waitRequests(5, pathHas("/leases/"+nfdLease))
			if strings.Contains(p.Log(), "acquired lease") {
				t.Fatal("the controller leads beside the rival")
			}

			before.stop()
			c.waitNode("a", sizedBy(prefix, "small"))
			c.mustBeKeptOut(c.startRival())
		})
	}
}

func TestALeaderThatCannotRenewExits(t *testing.T) {
	c := newCluster(t)
	t.Cleanup(func() { c.remove("Lease", "numafit-controller") })
	p := c.run("-enable-leader-election", "-options={leaderElection: {leaseDuration: 2s, renewDeadline: 500ms, retryPeriod: 100ms}}")
	c.WaitLog(p, "acquired lease")
	c.fail(pathHas("/leases/numafit-controller"))
	if err := p.Wait(t.Context()); err == nil || !strings.Contains(p.Log(), "leader election lost") {
		t.Errorf("ended with %v", err)
	}
}
