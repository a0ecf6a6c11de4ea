package demo

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/numafit/numafit/internal/cli/zonebars"
	"github.com/numafit/numafit/internal/input/printable"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// Up keeps a cluster running until the context is cancelled, and tells what becomes of each pod.
func Up(ctx context.Context, o Options, out io.Writer) error {
	return with(ctx, o, out, func(life context.Context, s *session) error {
		if err := s.step("Kubernetes' workload controllers", func() error { return s.watch(s.StartControllers()) }); err != nil {
			return err
		}
		// These pods are not news, and any that the user creates from now on are.
		existing, err := s.Client.CoreV1().Pods(metav1.NamespaceAll).List(life, metav1.ListOptions{})
		if err != nil {
			return err
		}
		s.describeNodes()
		s.printf("In another terminal:\n\n")
		s.printf("  export KUBECONFIG=%s\n", shellQuote(s.Kubeconfig))
		s.printf("  kubectl apply -f %s\n", shellPath(s.Manifest("examples/pinned-pod.yaml")))
		s.printf("  %s nodes\n\n", shellPath(filepath.Join(s.Bin, "kubectl-numa")))
		s.printf("Pods with `schedulerName: %s` go to numafit, and others to the stock profile.\n", pods.SchedulerName)
		s.printf("No container runs. A pod ends if you annotate it with %s=0s.\n", finishAnnotation)
		s.printf("The logs are in %s. Ctrl-C removes everything.\n\n", s.Dir)

		s.narrate(life, existing.Items)
		if errors.Is(ctx.Err(), context.Canceled) {
			return nil
		}
		return context.Cause(life)
	})
}

// narrate prints each change in a pod's fate, and finishes the pods that are told to, until the context ends.
func (s *session) narrate(ctx context.Context, existing []v1.Pod) {
	known := map[types.UID]*v1.Pod{}
	for i := range existing {
		known[existing[i].UID] = &existing[i]
	}
	tell := func(old, pod *v1.Pod) {
		if f := fateOf(pod); f != fateOf(old) && f.text != "" {
			if sandbox.Admitted(pod) || sandbox.Rejected(pod) {
				f.text = "on " + pod.Spec.NodeName + " " + f.text
			}
			text := s.Paint(f.colour, f.text)
			if sandbox.Admitted(pod) && pod.Status.Phase != v1.PodSucceeded {
				text += s.describeClaims(ctx, pod)
			}
			s.printf("%s/%s %s\n", pod.Namespace, pod.Name, text)
		}
		s.finishWhenTold(ctx, old, pod)
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(s.Client.CoreV1().RESTClient(), "pods", metav1.NamespaceAll, fields.Everything()),
		ObjectType:    &v1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(pod any) { tell(cmp.Or(known[pod.(*v1.Pod).UID], &v1.Pod{}), pod.(*v1.Pod)) },
			UpdateFunc: func(old, pod any) { tell(old.(*v1.Pod), pod.(*v1.Pod)) },
		},
	})
	informer.RunWithContext(ctx)
}

// fate is what has become of a pod. It is empty while that is undecided.
type fate struct {
	text   string
	colour zonebars.Colour
}

func fateOf(pod *v1.Pod) fate {
	switch refusal := sandbox.Unschedulable(pod); {
	case sandbox.Rejected(pod):
		return fate{"rejected by the kubelet: " + printable.String(pod.Status.Reason), zonebars.Red}
	case pod.Status.Phase == v1.PodSucceeded:
		return fate{"ended", zonebars.Dim}
	case sandbox.Admitted(pod):
		return fate{"admitted", zonebars.Green}
	case refusal != "":
		// The first sentence has the reasons. The rest is about claims and preemption.
		reasons, _, _ := strings.Cut(refusal, ". ")
		return fate{"pending: " + printable.String(reasons), zonebars.Yellow}
	}
	return fate{}
}

// shellPath returns a path for pasting into a shell: relative if it is below the working folder,
// and quoted if it needs to be.
func shellPath(path string) string {
	if dir, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(relative) && dir != "/" {
			path = "./" + relative
		}
	}
	return shellQuote(path)
}

func shellQuote(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./"
	if strings.Trim(word, plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
