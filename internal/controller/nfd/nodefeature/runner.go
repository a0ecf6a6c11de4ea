package nodefeature

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"
	"sigs.k8s.io/node-feature-discovery/pkg/apis/nfd/nodefeaturerule"
)

// maxLabelKeyBytes keeps one rule from filling the tracking annotation,
// after which the API server would refuse every update of the node.
const maxLabelKeyBytes = apivalidation.TotalAnnotationSizeLimitB / 2

// Runner runs rules with NFD's library, and turns whatever a bad one does into
// an error. The zero value is ready and safe for concurrent use.
type Runner struct {
	wait time.Duration // zero means templateWait

	mu       sync.Mutex
	overruns []*run // runs that their worker gave up waiting for
}

// Run returns what a rule gives the node, and adds its backreferences to s.
// The rule must not be changed afterwards.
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

func (r *Runner) execute(rule *nfd.Rule, s *Set) (nodefeaturerule.RuleOutput, error) {
	switch {
	case s.unfinished && readsBackreferences(rule):
		return nodefeaturerule.RuleOutput{}, errWaiting
	case rule.LabelsTemplate == "" && rule.VarsTemplate == "":
		return executeSafely(rule, s.features)
	}
	out, err := r.executeInTime(rule, s.features)
	s.unfinished = s.unfinished || errors.Is(err, ErrUnfinished)
	return out, err
}

// errWaiting is for a rule that would act on backreferences while some are still missing.
var errWaiting = fmt.Errorf("it reads %s, and an earlier rule is late: %w", backreferences, ErrUnfinished)

func readsBackreferences(rule *nfd.Rule) bool {
	reads := func(terms nfd.FeatureMatcher) bool {
		return slices.ContainsFunc(terms, func(term nfd.FeatureMatcherTerm) bool { return strings.EqualFold(term.Feature, backreferences) })
	}
	return reads(rule.MatchFeatures) || slices.ContainsFunc(rule.MatchAny, func(e nfd.MatchAnyElem) bool { return reads(e.MatchFeatures) })
}

// Explain words the error of a rule for the rule's author.
func Explain(rule, node string, err error) string {
	if errors.Is(err, ErrUnfinished) {
		return fmt.Sprintf("Rule %q will be tried again for node %s, which keeps what it has: %v", rule, node, err)
	}
	return fmt.Sprintf("Rule %q is skipped for node %s: %v", rule, node, err)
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
