package cache

import (
	"hash/maphash"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/fit"
)

// Filter and Score ask about a thousand nodes for each pod. In the heap of a full
// cluster, each step from a node's name to its view and on to a verdict misses the
// CPU's caches, and together those steps cost more than working out the verdicts.
// The directory gets there in one step, which a Go map cannot.

// directory is a hash table with linear probing, from the address of a Node object
// to its row. It is read without a lock, and changed under the cache's.
type directory struct {
	rows atomic.Pointer[[]row]
	// taken counts the rows that are not empty, retired ones included.
	taken int
}

type row struct {
	// node is nil in an empty row. It is set last, and changes only to retired.
	node atomic.Pointer[v1.Node]
	// view is nil in a retired row.
	view atomic.Pointer[fit.NodeView]
	// passes caches the view's verdicts that let a pod through. For an instant after a
	// change it may still have the previous view's, which is harmless: Reserve checks
	// again. Refusals are not cached, since a stale one would miss its wake-up.
	passes fit.Memo
}

var (
	// retired marks the row of an object that was replaced or deleted. A search goes on past it.
	retired = new(v1.Node)
	rowSeed = maphash.MakeSeed()
)

// Check returns a node's view, and that view's answer to a question. It is much
// quicker than View(obj.Name).Check(q) if obj is the one that SetNode was given.
func (c *Cache) Check(obj *v1.Node, q fit.Question) (*fit.NodeView, *fit.Verdict) {
	r, found := probe(*c.directory.rows.Load(), obj)
	view := r.view.Load()
	if !found || view == nil || len(q.Nominated) > 0 {
		view = c.View(obj.Name)
		return view, view.Check(q)
	}
	if verdict := r.passes.Recall(&q); verdict != nil {
		return view, verdict
	}
	verdict := view.Check(q)
	if !verdict.Refuses() {
		r.passes.Keep(verdict)
		if r.view.Load() != view {
			r.passes.Clear()
		}
	}
	return view, verdict
}

// probe returns an object's row, or else the empty row where it belongs.
func probe(rows []row, obj *v1.Node) (r *row, found bool) {
	for i := maphash.Comparable(rowSeed, obj); ; i++ {
		r = &rows[i%uint64(len(rows))]
		if node := r.node.Load(); node == obj || node == nil {
			return r, node == obj
		}
	}
}

// rebuildDirectory drops the retired rows, and leaves two thirds of the table empty.
func (c *Cache) rebuildDirectory() {
	var listed []*node
	for n := range c.all() {
		if n.object != nil {
			listed = append(listed, n)
		}
	}
	rows := make([]row, 3*len(listed)+8)
	for _, n := range listed {
		n.takeRow(rows)
	}
	c.directory.rows.Store(&rows)
	c.directory.taken = len(listed)
}

func (n *node) takeRow(rows []row) {
	n.row, _ = probe(rows, n.object)
	n.row.view.Store(n.view.Load())
	n.row.node.Store(n.object)
}

// setObject replaces the node's object, with nil if the Node is gone.
func (n *node) setObject(obj *v1.Node) {
	if n.row != nil {
		n.row.node.Store(retired)
		n.row.view.Store(nil)
	}
	n.object, n.row = obj, nil
	if obj == nil {
		return
	}
	d := &n.cache.directory
	if rows := *d.rows.Load(); 2*d.taken < len(rows) {
		d.taken++
		n.takeRow(rows)
	} else {
		n.cache.rebuildDirectory()
	}
}

// setView replaces the node's view, and returns the last one.
func (n *node) setView(view *fit.NodeView) (before *fit.NodeView) {
	before = n.view.Swap(view)
	if n.row != nil {
		n.row.view.Store(view)
		n.row.passes.Clear()
	}
	return before
}
