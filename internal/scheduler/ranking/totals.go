package ranking

import (
	"fmt"
	"maps"
	"slices"
	"unique"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/numafit/numafit/internal/fit/score"
)

// row is what a node's NodeInfo and its ResourceSlices say of it.
type row struct {
	source
	name string
	// zone is the node's availability zone.
	zone        unique.Handle[string]
	cpu, memory score.Supply
	devices     []device
	size        score.Size
}

// source tells whether a NodeInfo has changed. A gang's trial adds pods and leaves the generation as it was.
type source struct {
	info       fwk.NodeInfo
	generation int64
	pods       int
}

// device is one extended resource, or one DRA driver's devices.
type device struct {
	score.Supply
	// resource is empty for a driver.
	resource v1.ResourceName
}

// refresh reads the nodes that have changed.
func (c *Cluster) refresh(nodes []fwk.NodeInfo) {
	c.mu.Lock()
	for name := range c.changed {
		if i, known := c.index[name]; known {
			c.rows[i].source = source{}
		}
	}
	c.changed = map[string]bool{}
	c.mu.Unlock()

	c.refreshes++
	recount := len(nodes) != len(c.rows)
	if recount {
		c.rows, c.versions = make([]row, len(nodes)), make([]uint32, len(nodes))
	}
	for i, info := range nodes {
		if r := &c.rows[i]; r.source != (source{info, info.GetGeneration(), len(info.GetPods())}) {
			name, size := r.name, r.size
			c.read(r, info)
			c.versions[i] = c.refreshes
			recount = recount || r.name != name || r.size != size
		}
	}
	if recount {
		c.index, c.sizes = make(map[string]int, len(nodes)), map[score.Size]int{}
		for i := range c.rows {
			c.index[c.rows[i].name] = i
			c.sizes[c.rows[i].size]++
			c.versions[i] = c.refreshes
		}
	}
}

func (c *Cluster) read(r *row, info fwk.NodeInfo) {
	all, used := info.GetAllocatable(), info.GetRequested()
	supply := func(all, used int64) score.Supply { return score.Supply{Allocatable: all, Free: all - used} }
	*r = row{
		source: source{info, info.GetGeneration(), len(info.GetPods())}, name: info.Node().Name, zone: zoneOf(info.Node()),
		cpu: supply(all.GetMilliCPU(), used.GetMilliCPU()), memory: supply(all.GetMemory(), used.GetMemory()), devices: r.devices[:0],
	}
	for resource, units := range all.GetScalarResources() {
		if v1helper.IsExtendedResourceName(resource) && score.IsDevice(units, r.cpu.Allocatable) {
			r.devices = append(r.devices, device{supply(units, used.GetScalarResources()[resource]), resource})
		}
	}
	// In one order, so that equal nodes have equal sums.
	slices.SortFunc(r.devices, func(a, b device) int { return int(a.Allocatable - b.Allocatable) })
	published, taken := c.draDevicesOn(info)
	for _, driver := range slices.Sorted(maps.Keys(published)) {
		if units := published[driver]; score.IsDevice(units, r.cpu.Allocatable) {
			r.devices = append(r.devices, device{Supply: supply(units, taken[driver])})
		}
	}
	node := r.seenBy(&Pod{requests: &framework.Resource{}}, nil)
	r.size = node.Size()
}

func zoneOf(node *v1.Node) unique.Handle[string] {
	return unique.Make(node.Labels[v1.LabelTopologyZone])
}

// seenBy returns the totals with what a pod asks of them.
func (r *row) seenBy(p *Pod, devices []score.Device) score.Node {
	node := score.Node{CPU: r.cpu, Memory: r.memory, Devices: devices}
	node.CPU.Asked, node.Memory.Asked = p.requests.MilliCPU, p.requests.Memory
	for _, d := range r.devices {
		d.Asked = p.requests.ScalarResources[d.resource]
		// Only the allocator can tell which driver serves a claim.
		node.Devices = append(node.Devices, score.Device{Supply: d.Supply, Wanted: d.Asked > 0 || d.resource == "" && p.UsesDRA})
	}
	return node
}

// mayHold is false if the node's totals rule the pod out.
func (r *row) mayHold(p *Pod) bool {
	all, used := r.info.GetAllocatable().GetScalarResources(), r.info.GetRequested().GetScalarResources()
	for resource, asked := range p.requests.ScalarResources {
		// DRA may serve an extended resource that the node does not have.
		if asked > max(all[resource]-used[resource], 0) && (all[resource] > 0 || !p.UsesDRA) {
			return false
		}
	}
	ofDRA := func(d device) bool { return d.resource == "" }
	if p.UsesDRA && slices.ContainsFunc(r.devices, ofDRA) && !slices.ContainsFunc(r.devices, func(d device) bool { return ofDRA(d) && d.Free > 0 }) {
		return false
	}
	return p.requests.MilliCPU <= max(r.cpu.Free, 0) && p.requests.Memory <= max(r.memory.Free, 0)
}

const byNode = "numafit.io/node"

func (c *Cluster) followSlices() error {
	nodeOf := func(obj any) ([]string, error) {
		if slice, ok := obj.(*resourceapi.ResourceSlice); ok && slice.Spec.NodeName != nil {
			return []string{*slice.Spec.NodeName}, nil
		}
		return nil, nil
	}
	changed := func(slice *resourceapi.ResourceSlice) {
		if slice != nil && slice.Spec.NodeName != nil {
			c.Changed(*slice.Spec.NodeName)
		}
	}
	informer := c.Informers.Resource().V1().ResourceSlices().Informer()
	if err := informer.AddIndexers(toolscache.Indexers{byNode: nodeOf}); err != nil {
		return fmt.Errorf("indexing the ResourceSlices: %w", err)
	}
	c.slices = informer.GetIndexer()
	_, err := toolscache.NewTypedSharedIndexInformer[*resourceapi.ResourceSlice](informer).AddTypedEventHandler(toolscache.TypedResourceEventHandlerFuncs[*resourceapi.ResourceSlice]{
		AddFunc:    changed,
		UpdateFunc: func(_, slice *resourceapi.ResourceSlice) { changed(slice) },
		DeleteFunc: func(d toolscache.DeletedObject[*resourceapi.ResourceSlice]) { changed(d.OptionalObj) },
	})
	return err
}

// draDevicesOn counts by driver the devices that a node publishes, and those that its pods have.
func (c *Cluster) draDevicesOn(info fwk.NodeInfo) (published, taken map[string]int64) {
	if c.slices == nil {
		return nil, nil
	}
	objects, _ := c.slices.ByIndex(byNode, info.Node().Name) // The index exists.
	if len(objects) == 0 {
		return nil, nil
	}
	published, taken = map[string]int64{}, map[string]int64{}
	for _, obj := range objects {
		if slice, ok := obj.(*resourceapi.ResourceSlice); ok {
			published[slice.Spec.Driver] += int64(len(slice.Spec.Devices))
		}
	}
	counted := sets.New[[3]string]()
	for _, pod := range info.GetPods() {
		for _, result := range c.DevicesOf(pod.GetPod()) {
			// A device that can be shared, or that a pod only monitors, is still on offer.
			if id := [...]string{result.Driver, result.Pool, result.Device}; !counted.Has(id) && result.ShareID == nil && result.AdminAccess == nil {
				counted.Insert(id)
				taken[result.Driver]++
			}
		}
	}
	return published, taken
}
