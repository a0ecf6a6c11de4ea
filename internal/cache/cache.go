// Package cache keeps one immutable View of every node: its latest
// NodeResourceTopology, plus the admissions and releases that it does not show
// yet.
//
// Feed a Cache nodes, topologies and pods as they are watched, call Start once
// the first lists are in, and read views from any goroutine. A view follows
// from those inputs and from the reservations that are not bound yet, so a
// cache built afresh, in a new leader or in kubectl numa, arrives at the same
// view or a more cautious one.
package cache

import (
	"sync"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/cache/orders"
	"github.com/numafit/numafit/internal/nrt"
)

// Grace is how long a new node is given to get a topology, and how long a
// deleted topology still counts.
const Grace = 2 * time.Minute

// MissingTopology says what becomes of pinned pods on a node with no topology.
type MissingTopology uint8

// WaitIfNew refuses them while the node is younger than Grace.
const (
	WaitIfNew MissingTopology = iota
	Allow
	Refuse
)

// FingerprintMethod names the pods in other publishers' fingerprints.
type FingerprintMethod uint8

// Autodetect follows the method that the topology names.
const (
	Autodetect FingerprintMethod = iota
	AllPods
	ExclusivePods
)

// Options configures a Cache. The zero value has the scheduler's defaults.
type Options struct {
	Clock  clock.PassiveClock
	Logger logr.Logger

	// Passthrough judges pods by the latest topology alone.
	Passthrough bool
	// OneInFlight refuses pinned pods on a node while another is in flight there.
	OneInFlight bool
	// IgnoreForeign leaves foreign pods uncharged until a topology shows them.
	IgnoreForeign     bool
	MissingTopology   MissingTopology
	FingerprintMethod FingerprintMethod

	// Ours tells this scheduler's profiles from others. If nil, all are foreign.
	Ours func(schedulerName string) bool
	// Changed is called after a node's view was replaced; before may be nil.
	// It runs under the cache's lock, so it must be quick and only read views.
	Changed func(before, after *View)
	// Predicted is told whether a pod that was alone in flight landed as foreseen.
	// It runs under the cache's lock.
	Predicted func(match bool)
}

// Cache is the overreserve cache. It is safe for concurrent use.
type Cache struct {
	options Options
	decoder nrt.Decoder
	shapes  shapes
	index

	mu      sync.Mutex
	started bool
	ticks   orders.Tick
	// reserved has the pods that we placed and the watch has not shown as bound.
	reserved map[types.UID]*node
	// timed has the nodes whose view changes at some deadline.
	timed    sets.Set[*node]
	slots    int
	freeSlot []int
}

// New returns an empty cache.
func New(options Options) *Cache {
	if options.Clock == nil {
		options.Clock = clock.RealClock{}
	}
	return &Cache{options: options, reserved: map[types.UID]*node{}, timed: sets.New[*node]()}
}

// Start publishes the first views. What was fed before it counts as a listing,
// whose order says nothing; what is fed after it, as a watch.
func (c *Cache) Start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.started = true
	c.refresh()
	c.each(func(n *node) {
		c.reconcile(n)
		c.publish(n)
	})
}

// SetNode records that a node exists. It keeps the object, which must not change.
func (c *Cache) SetNode(obj *v1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.node(obj.Name)
	old := n.object
	c.setObject(n, obj)
	if old == nil || !old.CreationTimestamp.Equal(&obj.CreationTimestamp) {
		c.publish(n)
	}
}

// DeleteNode records that a node is gone.
func (c *Cache) DeleteNode(name string) {
	c.update(name, func(n *node) {
		c.setObject(n, nil)
		n.brakes = nil
		if !n.deleted.IsZero() {
			n.forgetTopology()
		}
	})
}

// Expire republishes the views whose deadline has passed: the end of a Grace,
// or of a brake. Call it about once a second.
func (c *Cache) Expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refresh()
	now := c.options.Clock.Now()
	for n := range c.timed {
		if !now.Before(n.deadline) {
			c.publish(n)
		}
	}
}

// update changes a node, if the cache has it, and publishes the result.
func (c *Cache) update(name string, change func(*node)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.find(name); n != nil {
		change(n)
		c.publish(n)
	}
}

func (c *Cache) tick() orders.Tick {
	c.ticks++
	return c.ticks
}

// node finds or adds a node. Publishing it removes it again if it is empty.
func (c *Cache) node(name string) *node {
	n := c.find(name)
	if n != nil {
		return n
	}
	n = &node{name: name, slot: c.slots}
	if last := len(c.freeSlot) - 1; last >= 0 {
		n.slot, c.freeSlot = c.freeSlot[last], c.freeSlot[:last]
	} else {
		c.slots++
	}
	c.add(n)
	return n
}

func (c *Cache) remove(n *node) {
	c.delete(n)
	c.timed.Delete(n)
	c.freeSlot = append(c.freeSlot, n.slot)
}

// Slots returns a bound on the Slot of every view so far.
func (c *Cache) Slots() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.slots
}
