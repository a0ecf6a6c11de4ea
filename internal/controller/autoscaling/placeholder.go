package autoscaling

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
)

const (
	// ownerLabel has the name of the ConfigMap that owns a placeholder.
	ownerLabel = "numafit.io/placeholder"
	// forAnnotation names the pod that had waited longest when the placeholder was made.
	forAnnotation = "numafit.io/placeholder-for"
	// gate makes the API server refuse every binding.
	gate = "numafit.io/placeholder"

	// markUnschedulable replaces the reason SchedulingGated. Autoscalers go by this
	// condition alone, and ignore the pod until it is set.
	markUnschedulable = `{"status":{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable",` +
		`"message":"This pod never runs. It shows a node autoscaler that some of a node's room is in no single NUMA zone."}]}}`
)

// placeholders makes and deletes the pods.
type placeholders struct {
	api     corev1client.PodInterface
	config  *config.CapacitySettings
	workers int
}

// names are the same in each pass, so a watch that lags cannot cause duplicates.
func (p *placeholders) names(s *shape) []string {
	names := make([]string, s.placeholders)
	for i := range names {
		names[i] = p.config.Name + "-" + s.key + "-" + strconv.Itoa(i)
	}
	return names
}

// template has the shape's total requests and its choice of nodes, and nothing else of its pods.
func (p *placeholders) template(s *shape, owner *v1.ConfigMap) *v1.Pod {
	resources := v1.ResourceRequirements{Requests: v1.ResourceList{}, Limits: v1.ResourceList{}}
	for name, amount := range s.placeholder.Requests {
		switch name {
		case v1.ResourcePods:
		case v1.ResourceCPU:
			resources.Requests[name] = *resource.NewMilliQuantity(amount, resource.DecimalSI)
		case v1.ResourceMemory, v1.ResourceEphemeralStorage:
			resources.Requests[name] = *resource.NewQuantity(amount, resource.BinarySI)
		default: // Devices and hugepages need a limit.
			resources.Requests[name] = *resource.NewQuantity(amount, resource.BinarySI)
			resources.Limits[name] = resources.Requests[name]
		}
	}
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Labels:      map[string]string{ownerLabel: p.config.Name},
			Annotations: map[string]string{forAnnotation: s.pods[0].namespace + "/" + s.pods[0].name},
			// OpenShift would ask for a further right if this blocked the owner's deletion.
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID}},
		},
		Spec: v1.PodSpec{
			NodeSelector: s.pod.Spec.NodeSelector, Affinity: s.pod.Spec.Affinity, Tolerations: s.pod.Spec.Tolerations,
			SchedulerName:                 podinfo.PlaceholderScheduler,
			SchedulingGates:               []v1.PodSchedulingGate{{Name: gate}},
			PriorityClassName:             p.config.PriorityClass,
			RestartPolicy:                 v1.RestartPolicyNever,
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			TerminationGracePeriodSeconds: new(int64(0)),
			Containers: []v1.Container{{
				Name: "placeholder", Image: p.config.Image, ImagePullPolicy: v1.PullNever,
				Command:   []string{"/a-placeholder-never-runs"},
				Resources: resources,
				// It names no user, since OpenShift picks one from the namespace's range.
				SecurityContext: &v1.SecurityContext{
					RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
					Capabilities:   &v1.Capabilities{Drop: []v1.Capability{"ALL"}},
					SeccompProfile: &v1.SeccompProfile{Type: v1.SeccompProfileTypeRuntimeDefault},
				},
			}},
		},
	}
}

// removeOthers deletes the placeholders that no shape wants, and returns the rest by name.
func (p *placeholders) removeOthers(ctx context.Context, pods []*summary, shapes []*shape) (map[string]*summary, error) {
	wanted := map[string]bool{}
	for _, s := range shapes {
		for _, name := range p.names(s) {
			wanted[name] = true
		}
	}
	kept := map[string]*summary{}
	var group errgroup.Group
	group.SetLimit(p.workers)
	for _, pod := range pods {
		switch {
		case !pod.placeholder:
		case pod.deleting || wanted[pod.name] && pod.node == "":
			kept[pod.name] = pod
		default:
			group.Go(func() error { return p.remove(ctx, pod.name, pod.uid) })
		}
	}
	return kept, group.Wait()
}

func (p *placeholders) remove(ctx context.Context, name string, uid types.UID) error {
	err := p.api.Delete(ctx, name, *metav1.NewPreconditionDeleteOptions(string(uid)))
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("deleting a placeholder: %w", err)
	}
	return nil
}

func (p *placeholders) removeAll(ctx context.Context) error {
	return p.api.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{
		LabelSelector: ownerLabel + "=" + p.config.Name, FieldSelector: "spec.schedulerName=" + podinfo.PlaceholderScheduler,
	})
}

// addMissing makes the shape's placeholders that do not exist, and finishes those
// that a crash left unmarked. After the first failure it starts no further request.
func (p *placeholders) addMissing(ctx context.Context, s *shape, owner *v1.ConfigMap, existing map[string]*summary) error {
	template := p.template(s, owner)
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(p.workers)
	for _, name := range p.names(s) {
		if pod := existing[name]; failed.Err() == nil && (pod == nil || !pod.marked && !pod.deleting) {
			group.Go(func() error { return p.add(ctx, name, template) })
		}
	}
	return group.Wait()
}

func (p *placeholders) add(ctx context.Context, name string, template *v1.Pod) error {
	pod := *template
	pod.Name = name
	stored, err := p.api.Create(ctx, &pod, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		stored, err = p.api.Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil {
		return fmt.Errorf("creating a placeholder: %w", err)
	}
	if what := altered(template, stored); what != "" {
		err := fmt.Errorf("admission in the namespace %s changed a placeholder's %s", stored.Namespace, what)
		return errors.Join(err, p.remove(ctx, name, stored.UID))
	}
	if _, err := p.api.Patch(ctx, name, types.StrategicMergePatchType, []byte(markUnschedulable), metav1.PatchOptions{}, "status"); err != nil {
		return fmt.Errorf("marking a placeholder unschedulable: %w", err)
	}
	return nil
}

// altered names what a LimitRange or a webhook has changed, if that affects where the pod fits.
// A placeholder that no longer fits its slot would get a node of its own.
func altered(sent, stored *v1.Pod) string {
	a, b := &sent.Spec, &stored.Spec
	tolerated := func(t v1.Toleration) bool {
		return slices.ContainsFunc(b.Tolerations, func(o v1.Toleration) bool { return o.MatchToleration(&t) })
	}
	switch {
	case !maps.Equal(placement.RequestsOf(sent), placement.RequestsOf(stored)) || len(b.ResourceClaims) > 0:
		return "requests"
	case !maps.Equal(a.NodeSelector, b.NodeSelector) || !equality.Semantic.DeepEqual(a.Affinity, b.Affinity) || len(b.TopologySpreadConstraints) > 0:
		return "choice of nodes"
	case slices.ContainsFunc(a.Tolerations, func(t v1.Toleration) bool { return !tolerated(t) }):
		return "tolerations"
	case b.SchedulerName != a.SchedulerName || !slices.Contains(b.SchedulingGates, a.SchedulingGates[0]):
		return "scheduler or scheduling gate"
	}
	return ""
}
