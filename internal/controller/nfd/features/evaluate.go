package features

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"
	"sigs.k8s.io/node-feature-discovery/pkg/apis/nfd/validate"

	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/controller/nfd/nodefeature"
	"github.com/numafit/numafit/internal/controller/warning"
)

// defaultPrefix goes before a bare key, and is left out in the tracking annotations.
const defaultPrefix = nfd.FeatureLabelNs + "/"

// wanted is what a node should have. Everything in it is allowed, and valid for
// the API server, where one bad item would fail the patch of all the others.
type wanted struct {
	labels      map[string]string
	annotations map[string]string
	resources   corev1.ResourceList
	taints      []corev1.Taint
	// partial means that a rule's output is not known yet. Any tracked item may
	// have come from that rule, so the node only gains items, and keeps its own as they are.
	partial bool
}

// proposal is a value that an object asks for, before any check.
type proposal struct {
	value string
	from  client.Object
}

type proposals map[string]proposal

type evaluator struct {
	config    *config.Config
	namespace string
	warnings  *warning.Reporter
	runner    nodefeature.Runner
}

// evaluate runs the rules on a node's NodeFeatures. The caller has sorted both lists.
func (e *evaluator) evaluate(node string, objects []nfd.NodeFeature, rules []nfd.NodeFeatureRule) *wanted {
	defer prometheus.NewTimer(ruleDuration).ObserveDuration()
	restrictions := &e.config.Restrictions

	labels, annotations, resources := proposals{}, proposals{}, proposals{}
	for i := range objects {
		o := &objects[i]
		fromWorker := o.Namespace == e.namespace && o.Name == node
		if fromWorker || !restrictions.DenyNodeFeatureLabels {
			e.propose(labels, o.Spec.Labels, o)
		}
	}

	want := &wanted{}
	features := nodefeature.Merge(objects)
	for i := range rules {
		o := &rules[i]
		for j := range o.Spec.Rules {
			rule := &o.Spec.Rules[j]
			out, err := e.runner.Run(rule, features)
			if err != nil {
				ruleErrors.Inc()
				e.warnings.Warn(o, warning.RuleFailed, rule.Name, nodefeature.Explain(rule.Name, node, err))
				continue
			}
			e.propose(labels, out.Labels, o)
			e.propose(annotations, out.Annotations, o)
			e.propose(resources, out.ExtendedResources, o)
			want.taints = e.addTaints(want.taints, out.Taints, node, o)
		}
	}

	want.partial = features.Unfinished()

	c := checker{e.config, features}
	if !restrictions.DisableLabels {
		want.labels = accept(labels, c.label, e.rejecter("Label", labelsRejected, node))
	}
	if !restrictions.DisableAnnotations {
		want.annotations = accept(annotations, c.annotation, e.rejecter("Annotation", annotationsRejected, node))
	}
	if !restrictions.DisableExtendedResources {
		want.resources = accept(resources, c.resource, e.rejecter("Extended resource", resourcesRejected, node))
	}
	return want
}

// propose adds values over earlier ones. Within values, a key that spells out
// the default prefix beats the same key without it.
func (e *evaluator) propose(into proposals, values map[string]string, from client.Object) {
	for key, value := range values {
		if !e.config.DisableAutoPrefix && !strings.Contains(key, "/") {
			key = defaultPrefix + key
			if _, spelledOut := values[key]; spelledOut {
				continue
			}
		}
		into[key] = proposal{value, from}
	}
}

// addTaints adds the valid taints of a rule. A node can have only one value for
// a key and effect, so the last wins.
func (e *evaluator) addTaints(taints, more []corev1.Taint, node string, from client.Object) []corev1.Taint {
	if !e.config.EnableTaints || e.config.Restrictions.DisableTaints {
		return taints
	}
	for _, taint := range more {
		if err := checkTaint(&taint); err != nil {
			e.rejecter("Taint", taintsRejected, node)(taint.Key, from, err)
		} else if i := slices.IndexFunc(taints, sameTaint(taint)); i >= 0 {
			taints[i] = taint
		} else {
			taints = append(taints, taint)
		}
	}
	return taints
}

type rejectFunc func(key string, from client.Object, cause error)

func (e *evaluator) rejecter(what string, count prometheus.Counter, node string) rejectFunc {
	return func(key string, from client.Object, cause error) {
		count.Inc()
		// A whitelist is there to drop most of nfd-worker's labels, on every node.
		if !errors.Is(cause, errNotWhitelisted) {
			e.warnings.Warn(from, warning.OutputRejected, what+key, fmt.Sprintf("%s %q is left off node %s: %v", what, key, node, cause))
		}
	}
}

// accept returns the proposals that pass check, with the values that it gives them.
func accept[K ~string, V any](proposed proposals, check func(key K, value string) (V, error), reject rejectFunc) map[K]V {
	accepted := make(map[K]V, len(proposed))
	for key, p := range proposed {
		if value, err := check(K(key), p.value); err != nil {
			reject(key, p.from, err)
		} else {
			accepted[K(key)] = value
		}
	}
	return accepted
}

// checkTemplates reports a template that does not parse, even if no node matches its rule.
func (e *evaluator) checkTemplates(rules []nfd.NodeFeatureRule) {
	for i := range rules {
		for _, rule := range rules[i].Spec.Rules {
			if errs := append(validate.Template(rule.LabelsTemplate), validate.Template(rule.VarsTemplate)...); len(errs) > 0 {
				ruleErrors.Inc()
				e.warnings.Warn(&rules[i], warning.RuleFailed, rule.Name, fmt.Sprintf("Rule %q: %v", rule.Name, errs[0]))
			}
		}
	}
}
