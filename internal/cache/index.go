package cache

import (
	"strings"
	"sync"
	"sync/atomic"
)

const cellsAtOnce = 512

// index finds nodes by name. It is read without a lock, and written under Cache.mu.
type index struct {
	nodes sync.Map
	// quick is a copy of nodes that may be a second old. Filter and Score each
	// look up every node, and nearly all of that time goes to cache misses. So
	// it is a plain map, whose keys and values each lie side by side in memory.
	quick atomic.Pointer[map[string]*atomic.Pointer[View]]
	stale bool
	cells []atomic.Pointer[View]
}

func (x *index) find(name string) *node {
	value, _ := x.nodes.Load(name)
	n, _ := value.(*node)
	return n
}

func (x *index) view(name string) *View {
	if quick := x.quick.Load(); quick != nil {
		if cell := (*quick)[name]; cell != nil {
			if view := cell.Load(); view != nil {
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
	if len(x.cells) == 0 {
		x.cells = make([]atomic.Pointer[View], cellsAtOnce)
	}
	n.view, x.cells = &x.cells[0], x.cells[1:]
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
	if !x.stale {
		return
	}
	var nodes []*node
	var joined strings.Builder
	x.each(func(n *node) {
		nodes = append(nodes, n)
		joined.WriteString(n.name)
	})
	quick, names := make(map[string]*atomic.Pointer[View], len(nodes)), joined.String()
	for _, n := range nodes {
		quick[names[:len(n.name)]], names = n.view, names[len(n.name):]
	}
	x.quick.Store(&quick)
	x.stale = false
}
