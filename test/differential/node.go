// Package differential holds the model against the kubelet's real managers. The
// model learns of a node only as the scheduler does: from the object that the
// updater's code makes of the kubelet's podresources replies and checkpoints.
package differential

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	memorystate "k8s.io/kubernetes/pkg/kubelet/cm/memorymanager/state"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/report"
	"github.com/numafit/numafit/internal/updater/sysfs"
)

// Kubelet is a real kubelet's managers: the sandbox's, or another version's in an
// oracle. The methods are documented on kubelet.Kubelet.
type Kubelet interface {
	Admit(*v1.Pod) kubelet.Result
	Start(types.UID)
	Remove(types.UID)
	Purge()
	SetHealthy(resource, id string, healthy bool) error
	Close() error

	// What the updater reads.
	Machine() kubelet.Machine
	Config() kubelet.Config
	Pods() []*v1.Pod
	PodResources() api.PodResourcesListerServer
	StateDir() string

	// What the managers hold.
	Holdings(*v1.Pod) []kubelet.Holding
	AllocatableCPUs() cpuset.CPUSet
	FreeCPUs() cpuset.CPUSet
	FreeDevices() []kubelet.Device
	Memory() memorystate.NUMANodeMap
}

// Node is a kubelet together with an updater and a decoder, all in process.
type Node struct {
	Kubelet
	version   string                         // as in a Node's status
	published *v1alpha2.NodeResourceTopology // by the last Observe
	topology  *sysfs.Topology
	reader    report.Reader
	decoder   nrt.Decoder
}

// NewNode starts a node, which the caller must close.
func NewNode(machine kubelet.Machine, config kubelet.Config) (*Node, error) {
	k, err := kubelet.New(machine, config)
	if err != nil {
		return nil, err
	}
	return NodeOf(k, "")
}

// NodeOf puts an updater and a decoder beside a running kubelet of the given version,
// or "" for the default. Closing the node closes the kubelet.
func NodeOf(k Kubelet, version string) (*Node, error) {
	topology, err := sysfs.ReadFS(k.Machine().Sysfs())
	if err != nil {
		return nil, errors.Join(err, k.Close())
	}
	n := &Node{Kubelet: k, version: version, topology: topology}
	n.reader.PodResources, n.reader.Checkpoints = k.PodResources(), checkpoint.Store{Dir: k.StateDir()}
	return n, nil
}

func (n *Node) settings() nrt.Kubelet {
	c := n.Config()
	return nrt.Kubelet{
		TopologyPolicy: c.TopologyPolicy, TopologyScope: c.TopologyScope, TopologyOptions: c.TopologyOptions,
		CPUPolicy: c.CPUPolicy, CPUOptions: c.CPUOptions, MemoryPolicy: c.MemoryPolicy, FeatureGates: c.FeatureGates,
	}
}

// Publish returns the object that the updater would write now.
func (n *Node) Publish(ctx context.Context) (*v1alpha2.NodeResourceTopology, error) {
	in := &report.Input{Topology: n.topology, Kubelet: n.settings(), Node: &v1.NodeStatus{NodeInfo: v1.NodeSystemInfo{KubeletVersion: n.version}}}
	for _, pod := range n.Pods() {
		inAPI := *pod
		inAPI.Status.Phase = v1.PodRunning
		in.Pods = append(in.Pods, report.Summarize(&inAPI))
	}
	if err := n.reader.Read(ctx, in); err != nil {
		return nil, fmt.Errorf("reading the kubelet: %w", err)
	}
	state, err := report.Build(in)
	if err != nil {
		return nil, fmt.Errorf("scanning the kubelet: %w", err)
	}
	return nrt.Encode("node", state)
}

// Observe returns what the scheduler would make of the object that the updater would write now.
func (n *Node) Observe(ctx context.Context) (*nrt.Snapshot, error) {
	object, err := n.Publish(ctx)
	if err != nil {
		return nil, err
	}
	n.published = object
	s, err := n.decoder.Decode(object)
	if err == nil && !s.Exact {
		err = fmt.Errorf("the decoder fell back to counts: %s", s.Warning)
	}
	return n.decoder.ForNode(s, nodeOf(n.version)), err
}

// ObserveCounts is Observe for an object such as other publishers write: counts
// per zone, taken from podresources alone, with the policy and the scope.
func (n *Node) ObserveCounts(ctx context.Context) (*nrt.Snapshot, error) {
	in := &report.Input{Topology: n.topology, Kubelet: n.settings(), CountsOnly: true, Overdue: report.AtRest}
	reader := report.Reader{PodResources: n.PodResources()}
	if err := reader.Read(ctx, in); err != nil {
		return nil, fmt.Errorf("reading podresources: %w", err)
	}
	state, err := report.Build(in)
	if err != nil {
		return nil, fmt.Errorf("counting resources: %w", err)
	}
	object, err := nrt.Encode("node", state)
	if err != nil {
		return nil, err
	}
	isOurs := func(a v1alpha2.AttributeInfo) bool { return strings.HasPrefix(a.Name, "numafit.io/") }
	object.Attributes = slices.DeleteFunc(object.Attributes, isOurs)
	for i := range object.Zones {
		object.Zones[i].Attributes = slices.DeleteFunc(object.Zones[i].Attributes, isOurs)
	}
	return n.decoder.Decode(object)
}

// nodeOf returns a Node that says only which version its kubelet has.
func nodeOf(kubeletVersion string) *v1.Node {
	return &v1.Node{Status: v1.NodeStatus{NodeInfo: v1.NodeSystemInfo{KubeletVersion: kubeletVersion}}}
}
