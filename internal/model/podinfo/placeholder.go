package podinfo

import v1 "k8s.io/api/core/v1"

// PlaceholderScheduler is the scheduler that placeholders name. None runs under that name.
const PlaceholderScheduler = "numafit-placeholder"

// Placeholder reports whether the capacity controller made the pod for a node
// autoscaler to see. Such a pod is Pending for good, and is no workload.
func Placeholder(pod *v1.Pod) bool { return pod.Spec.SchedulerName == PlaceholderScheduler }
