package check

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/numafit/numafit/internal/cli/cluster"
	"github.com/numafit/numafit/internal/fit"
)

func (k *checker) checkClaims() {
	if k.DRA.Unread != nil && k.UsesDRA() {
		k.skip("who allocates DRA devices, and whether pods are beside theirs: %v", k.DRA.Unread)
	}
	devices := k.Devices()

	var contested []Item
	for pool, names := range devices.Schedulers() {
		// numafit's profiles are one scheduler, with one record of what is taken.
		others := names.Difference(sets.New(k.SchedulerNames...))
		if others.Len() > 1 || others.Len() == 1 && names.Len() > 1 {
			contested = append(contested, Item{pool.Driver + "/" + pool.Name, strings.Join(sets.List(names), ", ")})
		}
	}
	k.add(Finding{
		Check:   "two_allocators",
		Message: "Pools of DRA devices that several schedulers allocate from",
		Fix: "Set schedulerName: " + k.SchedulerNames[0] + " on every pod that claims from them, or two pods may get one device. " +
			"If the names are profiles of one scheduler, pass them all to --scheduler-name.",
		Items: contested,
	})

	var split []Item
	for _, info := range k.NodeInfos {
		for _, pod := range info.Pods {
			i := slices.IndexFunc(info.View.Pods, func(p fit.Pod) bool { return p.UID == pod.UID && p.Holds != nil })
			if i < 0 || !cluster.HoldsClaims(pod) {
				continue
			}
			if message := devices.Apart(pod, info.View.Snapshot.Machine, &info.View.Pods[i].Holds.Holding); message != "" {
				split = append(split, Item{pod.Namespace + "/" + pod.Name, "on " + info.Name + ": " + message})
			}
		}
	}
	k.add(Finding{
		Check:   "devices_apart",
		Message: "Pods whose DRA devices are not in the zones of their CPUs",
		Fix:     "Create them again with the annotation " + fit.AlignmentAnnotation + ", so that they wait until they can be aligned. Size pods so that a zone's CPUs run out with its devices.",
		Items:   split,
	})
}
