package manifest

import (
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/numafit/numafit/internal/placement"
)

// Label gives the pods the labels that their controller would, since pod affinity and
// topology spread often select by them. It then writes out matchLabelKeys, as the API server does.
func (w *Workload) Label() {
	added := labels.Set{}
	for _, key := range w.nameLabels {
		added[key] = w.Name
	}
	if w.Kind == "Deployment" {
		added[appsv1.DefaultDeploymentUniqueLabelKey] = "new"
	}
	for _, t := range w.Templates {
		if t.Pod.UID != "" {
			continue
		}
		t.Pod.Labels = labels.Merge(added, t.Pod.Labels)
		affinity, antiAffinity := placement.RequiredTerms(t.Pod)
		for _, terms := range [][]v1.PodAffinityTerm{affinity, antiAffinity} {
			for _, term := range terms {
				require(term.LabelSelector, term.MatchLabelKeys, metav1.LabelSelectorOpIn, t.Pod.Labels)
				require(term.LabelSelector, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn, t.Pod.Labels)
			}
		}
	}
}

func require(selector *metav1.LabelSelector, keys []string, operator metav1.LabelSelectorOperator, values map[string]string) {
	for _, key := range keys {
		if value, found := values[key]; found && selector != nil {
			selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
}
