package nodefeature

import (
	"cmp"
	"fmt"
	"maps"
	"sync"
	"time"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"
	"sigs.k8s.io/node-feature-discovery/pkg/apis/nfd/nodefeaturerule"
)

const (
	templateTimeout = 5 * time.Second
	// maxLabelKeyBytes keeps one rule from filling the tracking annotation,
	// after which the API server would refuse every update of the node.
	maxLabelKeyBytes = apivalidation.TotalAnnotationSizeLimitB / 2
)

var errRunaway = fmt.Errorf("its template ran for more than %s, and is not tried again until it changes", templateTimeout)

// Runner runs rules with NFD's library, and turns whatever a bad one does into
// an error. The zero value is ready and safe for concurrent use.
type Runner struct {
	runaways sync.Map      // of templates that did not finish
	timeout  time.Duration // zero means templateTimeout
}

type templates struct{ labels, vars string }

// Run returns what a rule gives the node, and adds its backreferences to s.
func (r *Runner) Run(rule *nfd.Rule, s *Set) (nodefeaturerule.RuleOutput, error) {
	out, err := r.execute(rule, s)
	if err != nil {
		return nodefeaturerule.RuleOutput{}, err
	}
	size := 0
	for key := range out.Labels {
		size += len(key) + len(",")
	}
	if size > maxLabelKeyBytes {
		return nodefeaturerule.RuleOutput{}, fmt.Errorf("the keys of its %d labels take %d bytes, over the limit of %d", len(out.Labels), size, maxLabelKeyBytes)
	}
	s.remember(out.Labels, out.Vars)
	return out, nil
}

// Matches reports whether the node matches a group's rule, and adds the rule's
// backreferences to s. A group's rule is a rule whose only output is variables.
func (r *Runner) Matches(rule *nfd.GroupRule, s *Set) (bool, error) {
	out, err := r.Run(&nfd.Rule{
		Name:          rule.Name,
		Vars:          rule.Vars,
		VarsTemplate:  rule.VarsTemplate,
		MatchFeatures: rule.MatchFeatures,
		MatchAny:      rule.MatchAny,
	}, s)
	return err == nil && out.MatchStatus.IsMatch, err
}

type result struct {
	out nodefeaturerule.RuleOutput
	err error
}

// execute bounds the time of a rule with templates. A template is a program
// that cannot be interrupted, and one endless loop would take every worker.
func (r *Runner) execute(rule *nfd.Rule, s *Set) (nodefeaturerule.RuleOutput, error) {
	key := templates{rule.LabelsTemplate, rule.VarsTemplate}
	if key == (templates{}) {
		return executeSafely(rule, s.features)
	}
	if _, known := r.runaways.Load(key); known {
		return nodefeaturerule.RuleOutput{}, errRunaway
	}

	// The goroutine may outlive this call, while later rules add to s.
	features := *s.features
	features.Attributes = maps.Clone(features.Attributes)
	done := make(chan result, 1)
	go func() {
		out, err := executeSafely(rule, &features)
		done <- result{out, err}
	}()
	select {
	case finished := <-done:
		return finished.out, finished.err
	case <-time.After(cmp.Or(r.timeout, templateTimeout)):
		r.runaways.Store(key, nil)
		return nodefeaturerule.RuleOutput{}, errRunaway
	}
}

func executeSafely(rule *nfd.Rule, features *nfd.Features) (out nodefeaturerule.RuleOutput, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("evaluation panicked: %v", cause)
		}
	}()
	const failFast = true
	return nodefeaturerule.Execute(rule, features, failFast)
}
