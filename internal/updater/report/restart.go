package report

import (
	"maps"
	"slices"

	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
)

// A running kubelet frees what ended pods held before each admission. A restarted one does not do so for
// its first batch of pods, which includes those that were bound while it was down: its managers release
// nothing until every pod source has delivered once (sourcesReady in pkg/kubelet/kubelet.go). A pod that is
// bound during a restart may fall into that batch or a later one, so it has to fit both with and without
// the room of ended pods. This file expresses that with the NRT's ordinary pod records.

// endedPodsUID names the record of what ended pods still hold while the kubelet restarts.
const endedPodsUID = "ended-pods"

// HasFetchedPods reports whether the kubelet that gave in.List has fetched its pods from the API server, so
// that no pod bound from now on is in its first batch. It reports true if the node runs no pod that could show this.
func (in *Input) HasFetchedPods() bool {
	return in.listsAPIPod() || !slices.ContainsFunc(in.Pods, func(p *Pod) bool { return p.admitted && !p.static && !p.ended && !p.terminating })
}

// listsAPIPod reports whether podresources has a pod that the kubelet can only have from the API server.
func (in *Input) listsAPIPod() bool {
	byName := in.podsByName()
	return slices.ContainsFunc(in.List.GetPodResources(), func(listed *api.PodResources) bool {
		pod := byName[listedName(listed)]
		return pod != nil && !pod.static
	})
}

// holdEndedPods counts as taken the checkpoint entries that no live pod has.
func (b *builder) holdEndedPods() {
	for _, uid := range slices.Sorted(maps.Keys(b.entries)) {
		if !b.isHeld(uid) {
			b.holders = append(b.holders, &holder{holdings: b.entries[uid], entry: uid, ended: true})
		}
	}
}

// markRestart adds one record for what the ended pods hold, as temporary since the kubelet may release it at
// any moment. It marks every record as static: readers free such a pod's holdings only when a later NRT
// does, and not when they see the pod end.
func (b *builder) markRestart() {
	ended := numa.Allocation{CPUs: cpuset.New()}
	devices := map[poolKey]int{}
	for _, h := range b.holders {
		if !h.ended {
			continue
		}
		ended.CPUs = ended.CPUs.Union(h.reported.Holds.CPUs)
		ended.Memory = append(ended.Memory, h.reported.Holds.Memory...)
		for _, d := range h.reported.Holds.Devices {
			devices[poolKey{d.Resource, d.Zones}] += d.Count
		}
	}
	ended.Devices = deviceCounts(devices)
	if ended.CPUs.Size()+len(ended.Memory)+len(ended.Devices) > 0 {
		b.report.Pods = append(b.report.Pods, nrt.ReportedPod{UID: endedPodsUID, Temporary: ended})
	}
	for i := range b.report.Pods {
		b.report.Pods[i].Static = true
	}
}
