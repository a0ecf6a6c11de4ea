//go:build !race

package cache_test

import (
	"testing"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

// The race detector makes pools drop what they hold, so this cannot run under it.
func TestASettledNodeIsJudgedWithoutAllocating(t *testing.T) {
	f := busyNode(t, 4, kubelet.PolicySingleNUMANode, 0)
	shapes, scorer, i := manyShapes(f), newScorer(t), 0
	allocations := testing.AllocsPerRun(1000, func() {
		view, shape := f.View(nodeName), shapes[i%len(shapes)]
		if i++; !view.Glance(shape).Fits() || view.Score(shape, scorer) == 0 {
			t.Fatal("the pod does not fit an idle node")
		}
	})
	if allocations > 0 {
		t.Errorf("got %v allocations for each node", allocations)
	}
}
