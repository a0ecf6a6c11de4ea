package cache

import (
	"sync"
	"sync/atomic"
)

// index finds nodes by name. It is read without a lock, and written under Cache.mu.
type index struct {
	nodes sync.Map
	// quick is a copy of nodes that may be a second old. Filter and Score each
	// look up every node, and a plain map is quicker.
	quick atomic.Pointer[map[string]*node]
	stale bool
}

func (x *index) find(name string) *node {
	value, _ := x.nodes.Load(name)
	n, _ := value.(*node)
	return n
}

func (x *index) view(name string) *View {
	if quick := x.quick.Load(); quick != nil {
		if n := (*quick)[name]; n != nil {
			if view := n.view.Load(); view != nil {
				return view
			}
		}
	}
	if n := x.find(name); n != nil {
		return n.view.Load()
	}
	return nil
}

func (x *index) each(visit func(*node)) {
	for _, value := range x.nodes.Range {
		if n, ok := value.(*node); ok {
			visit(n)
		}
	}
}

func (x *index) add(n *node) {
	x.nodes.Store(n.name, n)
	x.stale = true
}

func (x *index) delete(n *node) {
	x.nodes.Delete(n.name)
	n.view.Store(nil) // The copy may still lead here.
	x.stale = true
}

// refresh brings the copy up to date.
func (x *index) refresh() {
	if x.stale {
		quick := map[string]*node{}
		x.each(func(n *node) { quick[n.name] = n })
		x.quick.Store(&quick)
		x.stale = false
	}
}
