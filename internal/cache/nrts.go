package cache

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/nrt/topologywatch"
)

// NRT is a NodeResourceTopology after decoding.
type NRT struct {
	Node            string
	Created         time.Time
	ResourceVersion string
	// Owner is the UID of the Node that owns the object, if one does.
	Owner types.UID
	// Exactly one of Snapshot and Fault is set. A fault closes only its own node.
	Snapshot *nrt.Snapshot
	Fault    error
}

// NRTDecoder turns objects into NRTs. The zero value is ready, and safe for concurrent use.
type NRTDecoder struct{ snapshots nrt.Decoder }

// Decode reads an object. If it is malformed, the result has its metadata and a Fault.
func (d *NRTDecoder) Decode(obj *topologywatch.Object) NRT {
	decoded := NRT{Node: obj.Name, Created: obj.CreationTimestamp.Time, ResourceVersion: obj.ResourceVersion, Fault: obj.Fault}
	for _, owner := range obj.OwnerReferences {
		if owner.APIVersion == "v1" && owner.Kind == "Node" {
			decoded.Owner = owner.UID
		}
	}
	if obj.Fault == nil {
		decoded.Snapshot, decoded.Fault = d.snapshots.Decode(&obj.NodeResourceTopology)
	}
	return decoded
}

// OfAnotherNode tells whether the NRT is owned by another Node object than this one,
// which may be nil. A node that is replaced keeps its name, and may have other zones.
func (t *NRT) OfAnotherNode(obj *v1.Node) bool {
	return obj != nil && obj.UID != "" && t.Owner != "" && t.Owner != obj.UID
}

// receivedNRT is a node's latest NRT, or the zero value if it has none.
type receivedNRT struct {
	NRT
	arrived orders.Tick
	// written is when the publisher wrote it, erring on the early side.
	written time.Time
	// deleted is when it was deleted, if it was.
	deleted time.Time
}

// SetNRT records a node's latest NRT.
func (c *Cache) SetNRT(latest NRT) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.findOrAdd(latest.Node)
	n.setNRT(receivedNRT{NRT: latest, arrived: c.tick(), written: c.writeTime(latest)})
}

func (n *node) setNRT(latest receivedNRT) {
	if latest.OfAnotherNode(n.object) {
		n.putAside(latest)
		n.publish()
		return
	}
	previous := n.nrt
	latest.Snapshot = n.cache.decoder.ForNode(latest.Snapshot, n.object)
	n.nrt, n.setAside = latest, nil
	if !sameZones(previous.Snapshot, latest.Snapshot) {
		n.liftBackOffs()
	}
	if n.cache.started {
		n.tracker().onNRT(n, previous)
		n.publish()
	}
}

// DeleteNRT records that a node's NRT was deleted. While the node exists, the
// NRT goes on counting for Grace, so that a restarting publisher opens no gap.
func (c *Cache) DeleteNRT(nodeName string) {
	c.update(nodeName, func(n *node) {
		n.setAside = nil
		if n.object != nil && n.nrt.Snapshot != nil {
			n.nrt.deleted = c.options.Clock.Now()
		} else {
			n.forgetNRT()
		}
	})
}

func (n *node) forgetNRT() { n.nrt, n.unexplained = receivedNRT{}, nil }

func (n *node) putAside(latest receivedNRT) {
	n.forgetNRT()
	n.setAside = &latest
}

func (c *Cache) writeTime(latest NRT) time.Time {
	now := c.options.Clock.Now()
	if latest.Snapshot == nil {
		return now
	}
	switch stamp := latest.Snapshot.Written; {
	case !c.started:
		return cmp.Or(stamp, latest.Created)
	case !stamp.IsZero() && stamp.Add(time.Second).Before(now):
		return stamp // The watch was down, or is slow.
	}
	// The stamp is cut to the second, so the time of arrival is the better guess.
	return now
}

func sameZones(a, b *nrt.Snapshot) bool {
	return a != nil && b != nil && a.Machine == b.Machine && a.State.Equal(&b.State)
}
