package demo

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/input/printable"
	"github.com/numafit/numafit/internal/sandbox"
)

// finishAnnotation tells a running pod to succeed after a duration, since no container runs that could exit.
const finishAnnotation = "sandbox.numafit.io/finish-after"

// finishWhenTold starts a pod's countdown when it starts to run with the annotation, or when the
// annotation of a running pod changes.
func (s *session) finishWhenTold(ctx context.Context, old, pod *v1.Pod) {
	value, told := pod.Annotations[finishAnnotation]
	counting := old.UID == pod.UID && old.Status.Phase == v1.PodRunning && old.Annotations[finishAnnotation] == value
	i := slices.IndexFunc(s.nodes, func(n *sandbox.Node) bool { return n.Name == pod.Spec.NodeName })
	if !told || counting || i < 0 || pod.Status.Phase != v1.PodRunning {
		return
	}
	after, err := time.ParseDuration(value)
	if err != nil {
		s.printf("%s/%s keeps running: %s is %q, and not a duration such as 30s\n", pod.Namespace, pod.Name, finishAnnotation, printable.String(value))
		return
	}
	time.AfterFunc(after, func() {
		now, err := s.Client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if err == nil && now.Annotations[finishAnnotation] == value {
			_ = s.nodes[i].Complete(pod) // It fails only if the pod is gone.
		}
	})
}
