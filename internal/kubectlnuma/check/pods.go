package check

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/kubectlnuma/cluster"
	"github.com/numafit/numafit/internal/numa"
)

// ignoredAfter is far longer than a running scheduler takes to give a first answer.
const ignoredAfter = time.Minute

func (k *checker) checkPods() {
	members := map[string]*cluster.Member{}
	machines := map[*numa.Machine]bool{}
	for _, m := range k.Members {
		if members[m.Name] = m; m.View.Snapshot != nil {
			machines[m.View.Snapshot.Machine] = true
		}
	}
	pinned := func(pod *v1.Pod) bool {
		d := numa.Compile(pod)
		if m := members[pod.Spec.NodeName]; m != nil && m.View.Snapshot != nil {
			return m.View.Snapshot.Machine.Wants(d)
		}
		return d != nil && pod.Spec.NodeName == "" &&
			slices.ContainsFunc(slices.Collect(maps.Keys(machines)), func(m *numa.Machine) bool { return m.Wants(d) })
	}

	var foreign, ignored []Item
	for _, pod := range k.Pods {
		_, static := pod.Annotations[v1.MirrorPodAnnotationKey]
		name, scheduler := pod.Namespace+"/"+pod.Name, cmp.Or(pod.Spec.SchedulerName, v1.DefaultSchedulerName)
		switch ours := slices.Contains(k.SchedulerNames, scheduler); {
		case static || cluster.Ended(pod):
		case !ours && pinned(pod):
			foreign = append(foreign, Item{name, scheduler})
		case ours && pod.Spec.NodeName == "" && len(pod.Status.Conditions) == 0 && k.Time.Sub(pod.CreationTimestamp.Time) > ignoredAfter:
			ignored = append(ignored, Item{name, scheduler})
		}
	}

	k.add(Finding{
		Check:   "other_scheduler",
		Message: "Pinned pods that use another scheduler",
		Fix:     "Set schedulerName: " + k.SchedulerNames[0] + ". If numafit's profile has another name, pass --scheduler-name.",
		Items:   foreign,
	})
	k.add(Finding{
		Check:   "no_scheduler",
		Message: "Pods that no scheduler has looked at",
		Fix:     "See that numafit's scheduler runs, holds its lease and has a profile of that name.",
		Items:   ignored,
	})
	k.add(Finding{
		Check:   "rejected",
		Message: "Pods that a kubelet rejected in the last " + shortDuration(k.Since),
		Fix:     "Look for the cause above: another scheduler, counts only, or no topology. Else a device may have failed.",
		Items:   k.rejections(members),
	})
}

// eventRejected is the scheduler's own event for a pod that it had bound.
const eventRejected = "KubeletRejected"

// rejections reads events too, since a rejected pod is often deleted at once.
func (k *checker) rejections(members map[string]*cluster.Member) []Item {
	reasons := []string{numa.ReasonTopologyAffinity, numa.ReasonSMTAlignment, numa.ReasonUnexpectedAdmission, "EmptyPodSharedPoolError", eventRejected}
	details := map[string]string{}
	note := func(pod, node, reason string, times ...time.Time) {
		latest := slices.MaxFunc(times, time.Time.Compare)
		elsewhere := k.Narrowed && members[node] == nil
		if !slices.Contains(reasons, reason) || elsewhere || k.Time.Sub(latest) > k.Since || reason == eventRejected && details[pod] != "" {
			return
		}
		details[pod] = strings.TrimSuffix(reason+" on "+node, " on ")
	}
	for _, e := range k.Events {
		times := []time.Time{e.CreationTimestamp.Time, e.LastTimestamp.Time, e.EventTime.Time}
		note(e.InvolvedObject.Namespace+"/"+e.InvolvedObject.Name, e.Source.Host, e.Reason, times...)
	}
	for _, pod := range k.Pods {
		times := []time.Time{boundAt(pod)}
		if pod.Status.StartTime != nil {
			times = append(times, pod.Status.StartTime.Time)
		}
		note(pod.Namespace+"/"+pod.Name, pod.Spec.NodeName, pod.Status.Reason, times...)
	}

	var items []Item
	for name, detail := range details {
		items = append(items, Item{name, detail})
	}
	return items
}

// shortDuration gives 24h for 24h0m0s.
func shortDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
