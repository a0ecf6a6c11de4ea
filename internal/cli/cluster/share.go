package cluster

import (
	"hash/maphash"
	"maps"
	"sync"
)

// sharedMaps finds an earlier map with the same entries. A small map takes 300 to
// 700 bytes, a container has five, and most of a cluster's are equal to many others.
// It is safe for concurrent use.
type sharedMaps[M ~map[K]V, K, V comparable] struct {
	byHash sync.Map
}

var hashSeed = maphash.MakeSeed()

// share replaces a map with an equal one that was shared before, if there is one.
func (s *sharedMaps[M, K, V]) share(m *M) {
	if len(*m) == 0 {
		return
	}
	type entry struct {
		key   K
		value V
	}
	var hash uint64
	for key, value := range *m {
		hash += maphash.Comparable(hashSeed, entry{key, value}) // A sum does not depend on the order.
	}
	if earlier, found := s.byHash.LoadOrStore(hash, *m); found && maps.Equal(earlier.(M), *m) {
		*m = earlier.(M)
	}
}
