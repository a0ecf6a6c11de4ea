//go:build !race

package fit_test

import (
	"testing"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/test/fixture"
)

// The race detector makes pools drop what they hold, so this cannot run under it.
func TestANodeWithNoPendingEventsIsCheckedWithoutAllocating(t *testing.T) {
	f := busyNode(t, 4, kubelet.PolicySingleNUMANode, 0)
	questions, i := manyQuestions(t, f), 0
	for _, q := range questions {
		f.View(fixture.NodeName).Check(q) // Each signature makes its own verdicts once.
	}
	allocations := testing.AllocsPerRun(1000, func() {
		verdict := f.View(fixture.NodeName).Check(questions[i%len(questions)])
		i++
		if !verdict.Fits() || verdict.Score == 0 {
			t.Fatal("the pod does not fit an idle node")
		}
	})
	if allocations > 0 {
		t.Errorf("got %v allocations for each node", allocations)
	}
}
