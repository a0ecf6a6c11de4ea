package check

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
)

// checkRunning finds the pods that are not aligned, whichever scheduler bound them.
func (k *checker) checkRunning() {
	var split, apart, unlocated, unpinned, unknown []Item
	for _, info := range k.NodeInfos {
		for _, pod := range info.Pods {
			audit := k.Audit(info, pod)
			item := Item{Name: pod.Namespace + "/" + pod.Name, Detail: "on " + info.Name + ": " + audit.Message}
			if audit.Unlocated != "" && (audit.Asked || audit.State == placement.StateAligned) {
				unlocated = append(unlocated, Item{Name: item.Name, Detail: "on " + info.Name + ": " + audit.Unlocated})
			}
			switch {
			case !audit.Faulty() || pod.DeletionTimestamp != nil:
			case audit.Reason == placement.ReasonDevicesApart:
				apart = append(apart, item)
			case audit.State == placement.StateSplit:
				split = append(split, item)
			default:
				unpinned = append(unpinned, Item{Name: item.Name, Detail: audit.Message})
			}
		}
	}
	for _, pod := range k.Pods {
		message := placement.UnknownAnnotation(pod)
		if message != "" && !podinfo.Terminal(pod) && (!k.Narrowed || pod.Spec.NodeName == "" || k.NodeInfo(pod.Spec.NodeName) != nil) {
			unknown = append(unknown, Item{Name: pod.Namespace + "/" + pod.Name, Detail: message})
		}
	}

	recreate := "Create them again with schedulerName: " + k.SchedulerNames[0] + " and the annotation " + fit.AlignmentAnnotation + ", so that they wait until they can be aligned."
	k.add(Finding{
		Check:   "split",
		Message: "Pods that are split across NUMA zones",
		Fix:     recreate + " A pod that is larger than a zone needs as many zones for each of its resources.",
		Items:   split,
	})
	k.add(Finding{
		Check:   "devices_apart",
		Message: "Pods whose DRA devices are not beside their CPUs or each other",
		Fix:     recreate + " Size pods so that a zone's CPUs run out with its devices, or from 1.38 give the kubelet numa-allocation-strategy: least-allocated.",
		Items:   apart,
	})
	k.add(Finding{
		Check:   "unlocated_devices",
		Message: "Pods with DRA devices that cannot be aligned, as their zone is not known",
		Fix:     "Upgrade nrt-updater, or the driver to one that publishes a zone or a PCI address. If it uses an attribute of its own, name that in the scheduler's claims.zoneAttributes, which this check does not read.",
		Items:   unlocated,
	})
	k.add(Finding{
		Check:   "not_pinned",
		Message: "Pods that ask for alignment and are not pinned",
		Fix:     "The annotation " + fit.AlignmentAnnotation + " pins nothing itself. That takes a Guaranteed pod with whole CPUs, and a kubelet with cpuManagerPolicy: static.",
		Items:   unpinned,
	})
	k.add(Finding{
		Check:   "unknown_annotation",
		Message: "Pods with an annotation that numafit does not understand",
		Fix:     "Correct it. To ask for alignment, annotate the pod with " + fit.AlignmentAnnotation + ": single-numa-node, or restricted.",
		Items:   unknown,
	})
}

// workloadOf names what an operator would edit to change a pod.
func workloadOf(pod *v1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	if _, static := podinfo.KubeletUID(pod); owner == nil || static {
		return "Pod " + pod.Namespace + "/" + pod.Name
	}
	if name, found := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); found && owner.Kind == "ReplicaSet" {
		return "Deployment " + pod.Namespace + "/" + name
	}
	return owner.Kind + " " + pod.Namespace + "/" + owner.Name
}
