package cache

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/numa"
)

// Topology is a NodeResourceTopology after decoding.
type Topology struct {
	name     string
	created  time.Time
	snapshot *nrt.Snapshot
	fault    error
}

// Decode reads a NodeResourceTopology and keeps nothing of the object. A
// malformed one gives a Topology that refuses pinned pods on its own node.
func (c *Cache) Decode(obj *v1alpha2.NodeResourceTopology) Topology {
	snapshot, err := c.decoder.Decode(obj)
	if err != nil {
		return Malformed(obj.Name, err)
	}
	return Topology{name: obj.Name, created: obj.CreationTimestamp.Time, snapshot: snapshot}
}

// Malformed returns the Topology of a node whose object cannot be read.
func Malformed(nodeName string, fault error) Topology { return Topology{name: nodeName, fault: fault} }

// SetTopology makes t its node's snapshot.
func (c *Cache) SetTopology(t Topology) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.node(t.name)
	c.report(n, t)
	if c.started {
		c.scorePrediction(n.view.Load(), t.snapshot)
		n.noteUnexplained()
	}
	if !sameZones(n.snapshot, t.snapshot) {
		n.brakes, n.suspects = nil, nil
	}
	n.snapshot, n.fault, n.deleted = t.snapshot, t.fault, time.Time{}
	n.arrived, n.written = c.tick(), c.writeTime(t)
	if c.started {
		c.reconcile(n)
		c.publish(n)
	}
}

// DeleteTopology records that a node's topology was deleted. While the node
// exists, the last snapshot holds for Grace.
func (c *Cache) DeleteTopology(nodeName string) {
	c.update(nodeName, func(n *node) {
		if n.object != nil && n.snapshot != nil {
			n.deleted = c.options.Clock.Now()
		} else {
			n.forgetTopology()
		}
	})
}

// writeTime returns when a topology was written, erring on the early side.
func (c *Cache) writeTime(t Topology) time.Time {
	now := c.options.Clock.Now()
	switch {
	case t.snapshot == nil:
		return now
	case !c.started:
		return cmp.Or(t.snapshot.Written, t.created)
	case !t.snapshot.Written.IsZero() && t.snapshot.Written.Add(time.Second).Before(now):
		return t.snapshot.Written // The watch was down, or is slow.
	}
	return now
}

// reconcile works out whom a new snapshot covers.
func (c *Cache) reconcile(n *node) {
	if n.snapshot == nil {
		return
	}
	for _, r := range n.pods {
		n.cover(r)
	}
	if !n.snapshot.Exact {
		c.infer(n)
	}
}

// cover sets a pod's coverage from what the snapshot says outright.
func (n *node) cover(r *record) {
	if n.snapshot == nil {
		return
	}
	departing := r.isLeaving() || r.hasEnded()
	if !n.snapshot.Exact {
		if r.coverage == hidden {
			r.coverage = doubtful
		} else if r.coverage == shown && departing {
			r.coverage = fading
		}
		return
	}
	switch wasShown := r.coverage == shown || r.coverage == fading; {
	case n.listed(r.uid) != nil:
		r.coverage = shown
	case wasShown && departing:
		r.coverage = released
	case wasShown:
		// Most likely it has exited and the watch is about to say so. Until then
		// it may still be there, and we no longer know where.
		r.coverage, r.missed = doubtful, true
	}
}

// listed returns the snapshot's entry for a pod, or nil.
func (n *node) listed(uid types.UID) *nrt.Pod { return listedIn(n.snapshot, uid) }

func listedIn(snapshot *nrt.Snapshot, uid types.UID) *nrt.Pod {
	if snapshot == nil {
		return nil
	}
	i, found := slices.BinarySearchFunc(snapshot.Pods, uid, func(p nrt.Pod, uid types.UID) int { return cmp.Compare(p.UID, uid) })
	if !found {
		return nil
	}
	return &snapshot.Pods[i]
}

func sameZones(a, b *nrt.Snapshot) bool {
	return a != nil && b != nil && a.Machine == b.Machine && bytes.Equal(a.State.AppendKey(nil), b.State.AppendKey(nil))
}

// report logs what an operator should know of a topology, when that changes.
func (c *Cache) report(n *node, t Topology) {
	logger := c.options.Logger
	if t.fault != nil {
		if n.fault == nil || n.fault.Error() != t.fault.Error() {
			logger.Error(t.fault, "Refusing pinned pods on a node whose NodeResourceTopology is invalid", "node", n.name)
		}
		return
	}
	if warning := t.snapshot.Warning; warning != "" && (n.snapshot == nil || n.snapshot.Warning != warning) {
		logger.Info("Using only the counts of a NodeResourceTopology", "node", n.name, "reason", warning)
	}
	if settings := unmodelled(t.snapshot); len(settings) > 0 && !slices.Equal(settings, unmodelled(n.snapshot)) {
		logger.Info("Giving cautious verdicts on a node with kubelet settings that are not modelled", "node", n.name, "settings", settings)
	}
}

func unmodelled(snapshot *nrt.Snapshot) []string {
	if snapshot == nil {
		return nil
	}
	return snapshot.Machine.Settings().Unmodelled
}

// scorePrediction compares where a pod landed with where the model put it. Only
// a pod that was the sole change to its node has one right answer.
func (c *Cache) scorePrediction(before *View, after *nrt.Snapshot) {
	if c.options.Predicted == nil || before == nil || before.Snapshot == nil || after == nil ||
		after.Machine != before.Snapshot.Machine || len(after.Pods) != len(before.Snapshot.Pods)+1 {
		return
	}
	history := &before.history
	if !before.Snapshot.Exact || len(history.Admissions) != 1 || len(history.Releases) > 0 || history.Admissions[0].Anywhere {
		return
	}
	landed := listedIn(after, before.admitted[0])
	if landed == nil {
		return
	}
	var verdict numa.Verdict
	after.Machine.Admit(history.State, history.Admissions[0].Demand, &verdict)
	c.options.Predicted(slices.ContainsFunc(verdict.Outcomes, func(o numa.Outcome) bool {
		return bytes.Equal(o.Holding.AppendKey(nil), landed.Holding.AppendKey(nil))
	}))
}
