package nodefeature

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"
	"sigs.k8s.io/node-feature-discovery/pkg/apis/nfd/nodefeaturerule"
)

// A template is a program that cannot be interrupted. This file keeps a slow or endless one from
// taking every worker: after a while the worker moves on, the run goes on in the background, and a
// later try with the same rule and features picks up its result.

const (
	// templateWait is how long a worker waits for a rule's templates.
	templateWait = 5 * time.Second
	// maxOverruns is the most unfinished runs that one rule may have. No further run starts until one ends.
	maxOverruns = 4
	// keepResult is how long the result of an overrun waits to be picked up. It outlasts the
	// longest pause between two retries.
	keepResult = 10 * time.Minute
)

// ErrUnfinished means that a rule's output for a node is not known yet. Unlike other errors it
// says nothing against the rule, and the caller should try again later.
var ErrUnfinished = errors.New("its template has not finished")

// run is one execution of a rule. The last three fields are set before done is closed.
type run struct {
	rule     *nfd.Rule
	features *nfd.Features
	done     chan struct{}

	out   nodefeaturerule.RuleOutput
	err   error
	ended time.Time
}

func start(rule *nfd.Rule, features nfd.Features) *run {
	// The run may outlive the call, while later rules add their backreferences to the original.
	features.Attributes = maps.Clone(features.Attributes)
	r := &run{rule: rule, features: &features, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.out, r.err = executeSafely(r.rule, r.features)
		r.ended = time.Now()
	}()
	return r
}

func (r *run) finished() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// executeInTime runs a rule that has templates, and waits only so long for it.
func (r *Runner) executeInTime(rule *nfd.Rule, features *nfd.Features) (nodefeaturerule.RuleOutput, error) {
	earlier, unfinished := r.findOverrun(rule, features)
	switch {
	case earlier != nil && earlier.finished():
		return earlier.out, earlier.err
	case earlier != nil:
		return nodefeaturerule.RuleOutput{}, ErrUnfinished
	case unfinished >= maxOverruns:
		// A node that does not match needs no template, and so need not wait.
		plain := *rule
		plain.LabelsTemplate, plain.VarsTemplate = "", ""
		if out, err := executeSafely(&plain, features); err != nil || !out.MatchStatus.IsMatch {
			return out, err
		}
		return nodefeaturerule.RuleOutput{}, fmt.Errorf("%w on %d other nodes", ErrUnfinished, unfinished)
	}

	wait := cmp.Or(r.wait, templateWait)
	current := start(rule, *features)
	select {
	case <-current.done:
		return current.out, current.err
	case <-time.After(wait):
		r.mu.Lock()
		defer r.mu.Unlock()
		r.overruns = append(r.overruns, current)
		return nodefeaturerule.RuleOutput{}, fmt.Errorf("%w after %s", ErrUnfinished, wait)
	}
}

// findOverrun returns the overrun that has these very inputs, or else how many of this rule's are unfinished.
func (r *Runner) findOverrun(rule *nfd.Rule, features *nfd.Features) (same *run, unfinished int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.overruns = slices.DeleteFunc(r.overruns, func(o *run) bool { return o.finished() && time.Since(o.ended) > keepResult })
	for _, o := range r.overruns {
		switch {
		case !reflect.DeepEqual(o.rule, rule):
		case reflect.DeepEqual(o.features, features):
			return o, 0
		case !o.finished():
			unfinished++
		}
	}
	return nil, unfinished
}
