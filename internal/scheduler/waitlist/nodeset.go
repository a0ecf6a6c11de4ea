package waitlist

import "sync"

// nodeSet is a set of node numbers. Thousands of pods may each wait for
// thousands of nodes, so it has one bit for each.
type nodeSet []uint64

func (s *nodeSet) add(number int) {
	for len(*s) <= number/64 {
		*s = append(*s, 0)
	}
	(*s)[number/64] |= 1 << (number % 64)
}

func (s nodeSet) has(number int) bool { return number/64 < len(s) && s[number/64]>>(number%64)&1 == 1 }

// nodeNumbers gives a small number to each node that has refused a pod.
//
// A deleted node's number goes to a later node. Pods that waited for the first
// are then tested against the second, which does no harm.
type nodeNumbers struct {
	mu     sync.RWMutex
	byName map[string]int
	free   []int
}

func (n *nodeNumbers) find(name string) (number int, known bool) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	number, known = n.byName[name]
	return number, known
}

func (n *nodeNumbers) assign(name string) int {
	if number, known := n.find(name); known {
		return number
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	number, known := n.byName[name]
	if known {
		return number
	}
	if last := len(n.free) - 1; last >= 0 {
		number, n.free = n.free[last], n.free[:last]
	} else {
		number = len(n.byName)
	}
	if n.byName == nil {
		n.byName = map[string]int{}
	}
	n.byName[name] = number
	return number
}

// prune asks under the lock, so that a node which comes back just then is
// assigned a number afterwards, and does not lose it.
func (n *nodeNumbers) prune(exists func(name string) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for name, number := range n.byName {
		if !exists(name) {
			delete(n.byName, name)
			n.free = append(n.free, number)
		}
	}
}
