package cache

import (
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
)

const cellsAtOnce = 512

// index finds nodes. It is read without a lock, and written under Cache.mu.
type index struct {
	// nodes maps names to *node.
	nodes sync.Map

	// quick finds views by the address of a Node object, and may be a second old.
	// Filter and Score each look up every node, and nearly all of that time goes
	// to cache misses. So it reads no name, and its cells lie side by side.
	quick atomic.Pointer[map[*v1.Node]*atomic.Pointer[View]]
	stale bool
	cells []atomic.Pointer[View]
}

// View returns a node's current view, or nil if the cache has not heard of the
// node. It takes no lock and does not allocate.
func (x *index) View(name string) *View {
	if n := x.find(name); n != nil {
		return n.view.Load()
	}
	return nil
}

// ViewOf is View, and quicker if it is given the very object that SetNode was.
func (x *index) ViewOf(obj *v1.Node) *View {
	if quick := x.quick.Load(); quick != nil {
		if cell := (*quick)[obj]; cell != nil {
			if view := cell.Load(); view != nil {
				return view
			}
		}
	}
	return x.View(obj.Name)
}

func (x *index) find(name string) *node {
	value, _ := x.nodes.Load(name)
	n, _ := value.(*node)
	return n
}

func (x *index) each(visit func(*node)) {
	for _, value := range x.nodes.Range {
		if n, ok := value.(*node); ok {
			visit(n)
		}
	}
}

func (x *index) add(n *node) {
	if len(x.cells) == 0 {
		x.cells = make([]atomic.Pointer[View], cellsAtOnce)
	}
	n.view, x.cells = &x.cells[0], x.cells[1:]
	x.nodes.Store(n.name, n)
}

func (x *index) delete(n *node) {
	x.nodes.Delete(n.name)
	n.view.Store(nil) // quick may still lead here.
}

func (x *index) setObject(n *node, obj *v1.Node) { n.object, x.stale = obj, true }

// refresh brings quick up to date.
func (x *index) refresh() {
	if !x.stale {
		return
	}
	quick := map[*v1.Node]*atomic.Pointer[View]{}
	x.each(func(n *node) {
		if n.object != nil {
			quick[n.object] = n.view
		}
	})
	x.quick.Store(&quick)
	x.stale = false
}
