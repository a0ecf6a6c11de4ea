package soak

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// fault is one thing that goes wrong. inject returns when it is over. Faults overlap.
type fault struct {
	name   string
	inject func()
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

func randomDuration(random *rand.Rand) time.Duration {
	return between(random, 200*time.Millisecond, 1500*time.Millisecond)
}

// bothSchedulers has a fault of the network hit both replicas, so that it surely hits the leader.
func (c *cluster) bothSchedulers(spoil func(*link, time.Duration), d time.Duration) func() {
	return func() {
		for _, s := range c.schedulers {
			spoil(s.link, d)
		}
		time.Sleep(d)
	}
}

// delays are the faults that only make things late.
func delays(c *cluster, n *node, d time.Duration) []fault {
	return []fault{
		{"the schedulers' API requests are delayed", c.bothSchedulers((*link).delayRequestsFor, d)},
		{"the schedulers' watches lag", c.bothSchedulers((*link).lagWatchesFor, d)},
		{"the schedulers' claims are slow", c.bothSchedulers((*link).slowClaimsFor, 2*d)},
		{"an updater is killed", func() { n.updater.killFor(d) }},
		{"an updater is paused", func() { n.updater.pauseFor(2 * d) }},
		{"an updater's API connections are cut", func() { n.updater.link.cutFor(d); time.Sleep(d) }},
		{"an updater's API requests are delayed", func() { n.updater.link.delayRequestsFor(d); time.Sleep(d) }},
	}
}

func randomDelay(random *rand.Rand, c *cluster) fault {
	return pick(random, delays(c, pick(random, c.nodes), randomDuration(random)))
}

func randomFault(random *rand.Rand, c *cluster) fault {
	n, scheduler, zone, d := pick(random, c.nodes), pick(random, c.schedulers), random.IntN(2), randomDuration(random)
	return pick(random, append(delays(c, n, d), []fault{
		{"a scheduler is killed", func() { scheduler.killFor(d) }},
		{"a scheduler is paused", func() { scheduler.pauseFor(d) }},
		{"the schedulers' API connections are cut", c.bothSchedulers((*link).cutFor, d)},
		{"a binding is stored and its reply is cut", c.bothSchedulers((*link).loseNextBindingsReply, d)},
		// Most outages outlast ordinaryLag, so that the scheduler has no excuse for what it binds late in one.
		{"a kubelet restarts", func() { c.restartKubelet(n, 5*d) }},
		{"a zone's devices fail and recover", func() { c.failDevices(n, zone, 2*d) }},
		{"a device plugin ends and comes back", func() { c.restartPlugin(n, 2*d) }},
	}...))
}

// killFor leaves the process dead for a while. Then its supervisor starts it again.
func (p *program) killFor(d time.Duration) {
	p.busy.Lock()
	defer p.busy.Unlock()
	p.Kill()
	time.Sleep(d)
}

func (p *program) pauseFor(d time.Duration) {
	p.busy.Lock()
	defer p.busy.Unlock()
	p.link.noteBlind(d)
	p.Pause()
	time.Sleep(d)
	p.Resume()
}

func (c *cluster) restartKubelet(n *node, downtime time.Duration) {
	n.busy.Lock()
	defer n.busy.Unlock()
	n.mu.Lock()
	n.wentDown = time.Now()
	n.mu.Unlock()
	n.StopKubelet()
	time.Sleep(downtime)
	c.check(n.StartKubelet(c.T.Context()))
}

// failDevices fails all of a zone's devices, since a replay may pick others among them than the kubelet did.
func (c *cluster) failDevices(n *node, zone int, d time.Duration) {
	n.busy.Lock()
	defer n.busy.Unlock()
	c.check(n.SetDevices(c.T.Context(), pods.GPU, withZoneFailed(n.Machine.Devices, zone)))
	time.Sleep(d)
	c.check(n.SetDevices(c.T.Context(), pods.GPU, n.Machine.Devices))
}

func withZoneFailed(devices []kubelet.Device, zone int) []kubelet.Device {
	devices = slices.Clone(devices)
	for i := range devices {
		devices[i].Unhealthy = devices[i].Zones[0] == zone
	}
	return devices
}

func (c *cluster) restartPlugin(n *node, d time.Duration) {
	n.busy.Lock()
	defer n.busy.Unlock()
	n.Kubelet.DisconnectPlugin(pods.GPU)
	c.check(n.SyncStatus(c.T.Context()))
	time.Sleep(d)
	c.check(n.SetDevices(c.T.Context(), pods.GPU, n.Machine.Devices))
}
