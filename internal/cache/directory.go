package cache

import (
	"hash/maphash"
	"slices"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/fit"
)

// Filter and Score ask about a thousand nodes for each pod. In the heap of a full
// cluster, each step from a node's name to its view and on to a verdict misses the
// CPU's caches, and together those steps cost more than working out the verdicts.
// The directory has all that they need in a few small arrays. Its rows are in the
// order in which the nodes came, which is about the order in which the framework
// goes through them.

// directory has a row for each Node. It is read without a lock, and changed under
// the cache's. A full one is replaced.
type directory struct {
	// slots is a hash table with linear probing, from the address of a Node object to
	// the number of its row. The slot of an object that was replaced stays taken.
	slots []atomic.Int32
	taken int

	rows []row
	// nodes has the node of each row that has been given out, or nil if its Node is gone.
	nodes []*node
	// passes has those verdicts of each row's view that are no refusals. For an instant
	// after a change it may have those of the last view, as if they had been asked for
	// just before it. A refusal may not: its pod would wait for a change that is over.
	passes fit.MemoTable
}

// row has nil in both fields unless it belongs to a Node that exists.
type row struct {
	object atomic.Pointer[v1.Node]
	view   atomic.Pointer[fit.NodeView]
}

// noRow is the number of a row that is never given out, and so marks an empty slot.
const noRow = 0

var slotSeed = maphash.MakeSeed()

// Check returns a node's view, and that view's answer to a question. It is much
// quicker than View(obj.Name).Check(q) if obj is the one that SetNode was given.
func (c *Cache) Check(obj *v1.Node, q fit.Question) (*fit.NodeView, *fit.Verdict) {
	d := c.directory.Load()
	number, _ := d.probe(obj)
	view := d.rows[number].view.Load()
	if view == nil || q.Supposes() {
		view = c.View(obj.Name)
		return view, view.Check(q)
	}
	if verdict := d.passes.Recall(number, &q); verdict != nil {
		return view, verdict
	}
	verdict := view.Check(q)
	if !verdict.Refuses() {
		if d.passes.Keep(number, verdict); d.rows[number].view.Load() != view {
			d.passes.Clear(number)
		}
	}
	return view, verdict
}

// probe returns an object's row and slot, or else noRow and the empty slot where it belongs.
func (d *directory) probe(obj *v1.Node) (number int, slot *atomic.Int32) {
	for i := maphash.Comparable(slotSeed, obj); ; i++ {
		slot = &d.slots[i%uint64(len(d.slots))]
		if number = int(slot.Load()); number == noRow || d.rows[number].object.Load() == obj {
			return number, slot
		}
	}
}

// newDirectory lists some nodes, and leaves room for half as many objects again.
func newDirectory(nodes []*node) *directory {
	size := len(nodes)*3/2 + 8
	d := &directory{
		slots: make([]atomic.Int32, 2*size), rows: make([]row, 1+size),
		nodes: []*node{noRow: nil}, passes: fit.NewMemoTable(1 + size),
	}
	for _, n := range nodes {
		n.row = noRow
		d.list(n)
	}
	return d
}

// list makes a node's object lead to its row. A node that has no row gets the next.
func (d *directory) list(n *node) {
	if n.row == noRow {
		n.row, d.nodes = len(d.nodes), append(d.nodes, n)
		d.rows[n.row].view.Store(n.view.Load())
	}
	d.rows[n.row].object.Store(n.object)
	_, slot := d.probe(n.object)
	slot.Store(int32(n.row))
	d.taken++
}

// setObject replaces the node's object, with nil if the Node is gone.
func (n *node) setObject(obj *v1.Node) {
	d := n.cache.directory.Load()
	if obj == nil {
		d.rows[n.row].object.Store(nil)
		d.rows[n.row].view.Store(nil)
		d.nodes[n.row], n.row, n.object = nil, noRow, nil
		return
	}
	if 2*d.taken == len(d.slots) {
		d = newDirectory(slices.DeleteFunc(d.nodes, func(listed *node) bool { return listed == nil }))
		n.cache.directory.Store(d)
	}
	n.object = obj
	d.list(n)
}

// setView replaces the node's view, and returns the last one.
func (n *node) setView(view *fit.NodeView) (before *fit.NodeView) {
	before = n.view.Swap(view)
	if d := n.cache.directory.Load(); n.row != noRow {
		d.rows[n.row].view.Store(view)
		d.passes.Clear(n.row)
	}
	return before
}
