package harness

import (
	"fmt"
	"sync/atomic"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox"
)

var markers atomic.Int32

// WaitReported waits until a node's NodeResourceTopology reports just the kubelet's pinned pods.
func (h *Harness) WaitReported(node *sandbox.Node) {
	h.T.Helper()
	h.Eventually(func() error {
		topology, err := h.Topology(h.T.Context(), node.Name)
		h.Must(err)
		snapshot, err := new(nrt.Decoder).Decode(topology)
		h.Must(err)
		got, want := sets.New[types.UID](), sets.New[types.UID]()
		for _, pod := range snapshot.Pods {
			got.Insert(pod.UID)
		}
		for _, pod := range node.Kubelet.Pods() {
			if numa.Compile(pod) != nil {
				want.Insert(pod.UID)
			}
		}
		if !got.Equal(want) {
			return fmt.Errorf("the topology of %s covers %v, want %v", node.Name, sets.List(got), sets.List(want))
		}
		return nil
	})
}

// CatchUp waits until a scheduler has seen every NodeResourceTopology written so far. It sends an
// invalid one down the same watch, for no node, and waits for the complaint. A pod sent as a probe
// could wake others, and so hide a lost wake-up.
func (h *Harness) CatchUp(scheduler *sandbox.Process) {
	h.T.Helper()
	marker := fmt.Sprintf("marker-%d-end", markers.Add(1))
	twice := v1alpha2.Zone{Name: "node-0", Type: "Node"}
	h.Must(h.PutTopology(h.T.Context(), &v1alpha2.NodeResourceTopology{ObjectMeta: metav1.ObjectMeta{Name: marker}, Zones: v1alpha2.ZoneList{twice, twice}}))
	h.WaitLog(scheduler, marker)
	h.Must(h.Dynamic.Resource(sandbox.Topologies).Delete(h.T.Context(), marker, metav1.DeleteOptions{}))
}
