package nodefeature

import (
	"errors"
	"fmt"
	"testing"
	"time"

	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"
	"sigs.k8s.io/node-feature-discovery/pkg/apis/nfd/nodefeaturerule"
)

var deviceRule = &nfd.Rule{MatchFeatures: nfd.FeatureMatcher{{Feature: "pci.summary"}}, LabelsTemplate: "devices=found"}

// nodeWith returns the features of a node that deviceRule matches.
func nodeWith(t *testing.T, devices int) *Set {
	t.Helper()
	return Merge(objects(t, fmt.Sprintf(`attributes: {pci.summary: {elements: {count: "%d"}}}`, devices)))
}

// overrun records an unfinished run of deviceRule on a node, as if a worker had given up on it.
func overrun(r *Runner, node *Set) *run {
	o := &run{rule: deviceRule, features: node.features, done: make(chan struct{})}
	r.overruns = append(r.overruns, o)
	return o
}

func mustLabel(t *testing.T, r *Runner, node *Set, want string) {
	t.Helper()
	if out, err := r.Run(deviceRule, node); err != nil || out.Labels["devices"] != want || node.Unfinished() {
		t.Errorf("got the labels %v and the error %v, want devices=%s", out.Labels, err, want)
	}
}

func mustBeUnfinished(t *testing.T, r *Runner, rule *nfd.Rule, node *Set) {
	t.Helper()
	if _, err := r.Run(rule, node); !errors.Is(err, ErrUnfinished) || !node.Unfinished() {
		t.Fatalf("got %v, want ErrUnfinished", err)
	}
}

func TestAResultThatComesLateIsPickedUp(t *testing.T) {
	slow := *deviceRule
	slow.LabelsTemplate = "{{range 5000000}}{{end}}devices=found"
	r := &Runner{wait: 1}
	mustBeUnfinished(t, r, &slow, nodeWith(t, 6000))

	<-r.overruns[0].done
	if out, err := r.Run(&slow, nodeWith(t, 6000)); err != nil || out.Labels["devices"] != "found" {
		t.Errorf("got the labels %v and the error %v", out.Labels, err)
	}
}

func TestAnOverrunHoldsUpOnlyItsOwnNode(t *testing.T) {
	r := &Runner{wait: time.Hour}
	overrun(r, nodeWith(t, 6000))
	mustBeUnfinished(t, r, deviceRule, nodeWith(t, 6000))
	mustLabel(t, r, nodeWith(t, 2), "found")
}

func TestALateResultIsForgottenInTime(t *testing.T) {
	r := &Runner{wait: time.Hour}
	o := overrun(r, nodeWith(t, 6000))
	o.out, o.ended = nodefeaturerule.RuleOutput{Labels: map[string]string{"devices": "late"}}, time.Now()
	close(o.done)
	mustLabel(t, r, nodeWith(t, 6000), "late")
	o.ended = o.ended.Add(-2 * keepResult)
	mustLabel(t, r, nodeWith(t, 6000), "found")
}

func TestAnEndlessTemplateIsNotStartedOnEveryNode(t *testing.T) {
	r := &Runner{wait: time.Hour}
	for i := range maxOverruns {
		overrun(r, nodeWith(t, 100+i))
	}
	mustBeUnfinished(t, r, deviceRule, nodeWith(t, 2))

	t.Log("a node that does not match is not held up, and neither is a corrected rule")
	mustLabel(t, r, Merge(nil), "")
	corrected := *deviceRule
	corrected.LabelsTemplate = "devices=some"
	if _, err := r.Run(&corrected, nodeWith(t, 2)); err != nil {
		t.Error(err)
	}

	t.Log("once a run ends, the next may start")
	r.overruns[0].ended = time.Now()
	close(r.overruns[0].done)
	mustLabel(t, r, nodeWith(t, 2), "found")
}

func TestARuleDoesNotActOnBackreferencesThatAreStillMissing(t *testing.T) {
	r, node := new(Runner), nodeWith(t, 6000)
	overrun(r, nodeWith(t, 6000))
	mustBeUnfinished(t, r, deviceRule, node)

	noDevices := nfd.FeatureMatcher{{Feature: "rule.matched", MatchExpressions: &nfd.MatchExpressionSet{"devices": {Op: nfd.MatchDoesNotExist}}}}
	mustBeUnfinished(t, r, &nfd.Rule{MatchFeatures: noDevices}, node)
	mustBeUnfinished(t, r, &nfd.Rule{MatchAny: []nfd.MatchAnyElem{{MatchFeatures: noDevices}}}, node)
	if _, err := r.Run(&nfd.Rule{Labels: map[string]string{"independent": "true"}}, node); err != nil {
		t.Error(err)
	}
}
