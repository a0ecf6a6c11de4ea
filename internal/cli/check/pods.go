package check

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cli/cluster"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// ignoredAfter is far longer than a running scheduler takes to give a first answer.
const ignoredAfter = time.Minute

func schedulerOf(pod *v1.Pod) string { return cmp.Or(pod.Spec.SchedulerName, v1.DefaultSchedulerName) }

func (k *checker) isOurs(pod *v1.Pod) bool {
	return slices.Contains(k.SchedulerNames, schedulerOf(pod))
}

func (k *checker) checkPods() {
	infos := map[string]*cluster.NodeInfo{}
	machines := map[*numa.Machine]bool{}
	for _, info := range k.NodeInfos {
		infos[info.Name] = info
		if info.View.Snapshot != nil {
			machines[info.View.Snapshot.Machine] = true
		}
	}
	pinned := func(pod *v1.Pod) bool {
		if !podinfo.Pinned(pod) {
			return false
		}
		d := numa.Compile(pod)
		if info := infos[pod.Spec.NodeName]; info != nil && info.View.Snapshot != nil {
			return info.View.Snapshot.Machine.Wants(d)
		}
		return pod.Spec.NodeName == "" &&
			slices.ContainsFunc(slices.Collect(maps.Keys(machines)), func(m *numa.Machine) bool { return m.Wants(d) })
	}

	var foreign, ignored []Item
	for _, pod := range k.Pods {
		_, static := podinfo.KubeletUID(pod)
		name, scheduler := pod.Namespace+"/"+pod.Name, schedulerOf(pod)
		switch ours := k.isOurs(pod); {
		case static || podinfo.Terminal(pod) || podinfo.Placeholder(pod):
		case !ours && pinned(pod):
			foreign = append(foreign, Item{Name: name, Detail: scheduler})
		case ours && pod.Spec.NodeName == "" && len(pod.Status.Conditions) == 0 && k.Time.Sub(pod.CreationTimestamp.Time) > ignoredAfter:
			ignored = append(ignored, Item{Name: name, Detail: scheduler})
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
		Fix:     "Check that numafit's scheduler runs, holds its lease and has a profile of that name.",
		Items:   ignored,
	})
	k.add(Finding{
		Check:   "rejected",
		Message: "Pods that a kubelet rejected in the last " + shortDuration(k.Since),
		Fix:     "Look for the cause above: another scheduler, counts only, or no topology. Otherwise a device may have failed.",
		Items:   k.rejections(infos),
	})
}

// eventRejected is the scheduler's own event for a pod that it had bound.
const eventRejected = "KubeletRejected"

// rejections reads events too, since a rejected pod is often deleted at once.
func (k *checker) rejections(infos map[string]*cluster.NodeInfo) []Item {
	details := map[string]string{}
	note := func(pod, node, reason, message string, times ...time.Time) {
		// The kubelet's own reason says more than the scheduler's event does.
		if !podinfo.IsManagerRejection(reason, message) && (reason != eventRejected || details[pod] != "") {
			return
		}
		if elsewhere := k.Narrowed && infos[node] == nil; elsewhere || k.Time.Sub(slices.MaxFunc(times, time.Time.Compare)) > k.Since {
			return
		}
		details[pod] = strings.TrimSuffix(reason+" on "+node, " on ")
	}
	for _, e := range k.Events {
		times := []time.Time{e.CreationTimestamp.Time, e.LastTimestamp.Time, e.EventTime.Time}
		note(e.InvolvedObject.Namespace+"/"+e.InvolvedObject.Name, e.Source.Host, e.Reason, e.Message, times...)
	}
	for _, pod := range k.Pods {
		times := []time.Time{boundAt(pod)}
		if pod.Status.StartTime != nil {
			times = append(times, pod.Status.StartTime.Time)
		}
		note(pod.Namespace+"/"+pod.Name, pod.Spec.NodeName, pod.Status.Reason, pod.Status.Message, times...)
	}

	var items []Item
	for name, detail := range details {
		items = append(items, Item{Name: name, Detail: detail})
	}
	return items
}

// shortDuration gives 24h for 24h0m0s.
func shortDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
