package fleet

import (
	"strconv"
	"sync/atomic"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

var (
	leader = gauge("leader", "1 on the replica that leads, and 0 on a standby.")

	allocatable = gauge("resource_allocatable", "CPUs, devices or a DRA driver's devices that the schedulable nodes with NUMA data offer.", "resource")
	free        = gauge("resource_free", "Those of numafit_resource_allocatable that no pod has requested.", "resource")
	stranded    = gauge("resource_stranded",
		"Free CPUs or devices that a common or waiting pod could use by the nodes' totals, but not by their zones.", "resource")
	wholeNodes = gauge("whole_nodes_free", "Nodes with this resource on which nine tenths of the CPUs and of each kind of device are free.", "resource")
	zones      = gauge("zones", "NUMA zones, by whether any pod holds CPUs or devices of theirs.", "state")
	kubelets   = gauge("kubelets", "Nodes with NUMA data, by their kubelet's version and whether that is modelled.", "version", "modelled")

	poolAllocatable = gauge("pool_resource_allocatable", "numafit_resource_allocatable by the nodes' poolLabel.", "pool", "resource")
	poolFree        = gauge("pool_resource_free", "numafit_resource_free by the nodes' poolLabel.", "pool", "resource")
	poolStranded    = gauge("pool_resource_stranded", "numafit_resource_stranded by the nodes' poolLabel.", "pool", "resource")

	auditedPods = gauge("audited_pods", "Running pods of any scheduler that are pinned or ask for alignment, by what they got.", "result")

	waitingPods   = gauge("waiting_pods", "Pinned pods that wait for this scheduler.", "reason")
	oldestWaiting = gauge("oldest_waiting_pod_seconds", "How long the oldest of numafit_waiting_pods has waited.")
	waitTime      = metrics.NewHistogram(&metrics.HistogramOpts{
		Name: "numafit_pod_wait_duration_seconds", Help: "How long pinned pods waited until this scheduler bound them.", StabilityLevel: metrics.ALPHA,
		Buckets: []float64{0.1, 0.5, 2, 10, 30, 60, 300, 900, 3600, 4 * 3600, 24 * 3600},
	})
)

func gauge(name, help string, labels ...string) *metrics.Desc {
	return metrics.NewDesc("numafit_"+name, help, labels, nil, metrics.ALPHA, "")
}

// Collector reads the gauges from a fleet at each scrape. Only the leader exports
// them, so a standby does none of the work.
type Collector struct {
	metrics.BaseStableCollector
	Source atomic.Pointer[Fleet]
}

// Register exports the metrics. Call it once, with Source set.
func (c *Collector) Register() {
	legacyregistry.MustRegister(waitTime)
	legacyregistry.CustomMustRegister(c)
}

// DescribeWithStability implements metrics.StableCollector.
func (*Collector) DescribeWithStability(ch chan<- *metrics.Desc) {
	for _, desc := range []*metrics.Desc{
		leader, allocatable, free, stranded, wholeNodes, zones, kubelets, poolAllocatable, poolFree, poolStranded, auditedPods, waitingPods, oldestWaiting,
	} {
		ch <- desc
	}
}

// CollectWithStability implements metrics.StableCollector.
func (c *Collector) CollectWithStability(ch chan<- metrics.Metric) {
	f := c.Source.Load()
	set := func(desc *metrics.Desc, value float64, labels ...string) {
		ch <- metrics.NewLazyConstMetric(desc, metrics.GaugeValue, value, labels...)
	}
	if !f.options.Leading() {
		set(leader, 0)
		return
	}
	set(leader, 1)

	room := f.Room()
	for name, amount := range room.Resources {
		set(allocatable, float64(amount.Allocatable), name)
		set(free, float64(amount.Free), name)
		set(stranded, float64(amount.Stranded), name)
		set(wholeNodes, float64(room.WholeNodes[name]), name)
	}
	for pool, resources := range room.Pools {
		for name, amount := range resources {
			set(poolAllocatable, float64(amount.Allocatable), pool, name)
			set(poolFree, float64(amount.Free), pool, name)
			set(poolStranded, float64(amount.Stranded), pool, name)
		}
	}
	set(zones, float64(room.FreeZones), "free")
	set(zones, float64(room.Zones-room.FreeZones), "used")
	for version, count := range room.Kubelets {
		set(kubelets, float64(count), version.String(), strconv.FormatBool(version.Modelled()))
	}

	for result, count := range f.Audited() {
		set(auditedPods, float64(count), result)
	}

	waiting := f.Waiting()
	for reason, count := range waiting.ByReason {
		set(waitingPods, float64(count), reason)
	}
	set(oldestWaiting, waiting.Longest.Seconds())
}
