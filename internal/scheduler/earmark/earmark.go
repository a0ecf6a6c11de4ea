// Package earmark keeps small pods from starving a large one. A pod that has
// waited too long is nominated for the node that is closest to fitting it. The
// rule for nominated pods then keeps others out while that node drains. Nobody
// is evicted.
package earmark

import (
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
)

// Earmark is a node that is kept for one pod, until a deadline.
type Earmark struct {
	Node  string
	Until time.Time
}

// String returns the words that go into the pod's PodScheduled condition. They
// are the only lasting record: a new leader and kubectl numa read them with Of.
func (e Earmark) String() string { return prefix(e.Node) + e.Until.UTC().Format(time.RFC3339) }

func prefix(node string) string { return fmt.Sprintf("node %s is earmarked for the pod until ", node) }

// Of returns the earmark that a pod's status shows. A nomination that came from
// preemption is none.
func Of(pod *v1.Pod) (Earmark, bool) {
	node := pod.Status.NominatedNodeName
	if node == "" || pod.Spec.NodeName != "" {
		return Earmark{}, false
	}
	for _, condition := range pod.Status.Conditions {
		if _, rest, found := strings.Cut(condition.Message, prefix(node)); found && condition.Type == v1.PodScheduled {
			stamp, _, _ := strings.Cut(rest, ",") // The framework joins its plugins' messages with commas.
			if until, err := time.Parse(time.RFC3339, stamp); err == nil {
				return Earmark{Node: node, Until: until}, true
			}
		}
	}
	return Earmark{}, false
}
