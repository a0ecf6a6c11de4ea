package autoscaling

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/placement"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

func TestAPlaceholderHasThePodsSizeAndNodesAndNothingElse(t *testing.T) {
	const private = "private"
	term := func(key string) v1.NodeSelectorTerm {
		return v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: key, Operator: v1.NodeSelectorOpExists}}}
	}
	w := fragmented(t, inPool("sevens"), pods.Sidecar(private, pods.Amount("cpu", "500m")), pods.Label(private, private), pods.Annotation(private, private),
		func(pod *v1.Pod) {
			c := &pod.Spec.Containers[0]
			c.Name, c.Image, c.Command, c.Env = private, private, []string{private}, []v1.EnvVar{{Name: private}}
			pod.Spec.ServiceAccountName, pod.Spec.ImagePullSecrets = private, []v1.LocalObjectReference{{Name: private}}
			pod.Spec.Volumes, pod.Spec.Overhead = []v1.Volume{{Name: private}}, pods.Amount("cpu", "250m")
			pod.Spec.Tolerations = []v1.Toleration{{Key: "gpu", Operator: v1.TolerationOpExists}}
			pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution:  &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{term("pool")}},
				PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{Weight: 1, Preference: term(private)}},
			}}
		})
	w.pass()
	w.want(3, helped)

	original, placeholder := w.pending[0].DeepCopy(), w.placeholders[0]
	text, err := json.Marshal(placeholder)
	fixture.Must(t, err)
	if strings.Contains(string(text), private) {
		t.Errorf("the placeholder has more of the pod than it needs: %s", text)
	}
	// With one more byte, Karpenter places it before the real pod.
	original.Spec.Overhead[v1.ResourceMemory] = pods.Memory("1")[v1.ResourceMemory]
	if got, want := placement.RequestsOf(placeholder), placement.RequestsOf(original); !maps.Equal(got, want) {
		t.Errorf("requests = %v, want %v", got, want)
	}
	original.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution = nil
	original.Spec.SchedulerName, original.Spec.SchedulingGates = placeholder.Spec.SchedulerName, placeholder.Spec.SchedulingGates
	if what := altered(original, placeholder); what != "" {
		t.Errorf("the placeholder differs in its %s", what)
	}
}

func TestChangesByAdmissionAreNoticed(t *testing.T) {
	w := fragmented(t, func(pod *v1.Pod) { pod.Spec.Tolerations = []v1.Toleration{{Key: "gpu"}} })
	w.pass()
	for want, change := range map[string]pods.Option{
		"": func(p *v1.Pod) {
			p.Spec.Tolerations = append(p.Spec.Tolerations, v1.Toleration{Key: v1.TaintNodeNotReady})
		},
		"requests":                     pods.Sidecar("proxy", pods.Amount("cpu", "100m")),
		"choice of nodes":              inPool("infra"),
		"tolerations":                  func(p *v1.Pod) { p.Spec.Tolerations = nil },
		"scheduler or scheduling gate": pods.Scheduler(pods.SchedulerName),
	} {
		stored := w.placeholders[0].DeepCopy()
		change(stored)
		if got := altered(w.placeholders[0], stored); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
