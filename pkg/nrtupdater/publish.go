package nrtupdater

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
	"sigs.k8s.io/yaml"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/cluster"
)

// Writes back off further than scans, since all nodes share the API server.
const firstRewrite, lastRewrite = 100 * time.Millisecond, 30 * time.Second

func topologyTarget(node string) cluster.Target {
	return cluster.Target{
		Resource:  v1alpha2.SchemeGroupVersion.WithResource("noderesourcetopologies"),
		Name:      node,
		Fields:    []string{"attributes", "topologyPolicies", "zones"},
		Patchable: true,
		// resource-topology-exporter writes these. Readers would take its fingerprint for ours.
		StaleAnnotations: []string{
			"topology.node.k8s.io/fingerprint",
			"k8stopoawareschedwg/rte-update",
			"k8stopoawareschedwg/sleep-duration",
			"k8stopoawareschedwg/update-interval",
		},
	}
}

// publisher turns reports into objects and gets them out.
type publisher struct {
	options *Options
	status  *status
	// outlets has the NodeResourceTopology, and then the NodeFeature if there is one.
	outlets []*outlet
	printed bool
}

// outlet is one object. Each backs off by itself, so that trouble with one never delays the other.
type outlet struct {
	source source
	// object is nil if the content goes to the output.
	object *cluster.Object
	want   any
	// text is what was last printed.
	text []byte

	recheck, wasWatching bool
	// failures counts the writes in a row that failed, and repairs those that undid someone else's.
	failures, repairs int
	lastRepair        time.Time
	// retry is when the next write may be made, or zero if none is waiting.
	retry time.Time
}

func newPublisher(options *Options, client *cluster.Client, status *status, notify func()) *publisher {
	p := &publisher{options: options, status: status}
	add := func(source source, target cluster.Target) {
		o := &outlet{source: source}
		if options.Output == nil {
			o.object = client.Object(target, notify)
		}
		p.outlets = append(p.outlets, o)
	}
	add(sourceTopology, topologyTarget(options.NodeName))
	if options.FeatureNamespace != "" {
		add(sourceFeature, featureTarget(options.FeatureNamespace, options.NodeName))
	}
	return p
}

// prepare makes a report the one to publish.
func (p *publisher) prepare(ctx context.Context, report *nrt.Report) error {
	report.Exclude = p.options.Exclude
	if p.options.NoFingerprint {
		report.Fingerprint = ""
	}
	obj, err := nrt.Encode(p.options.NodeName, report)
	if err != nil && !report.CountsOnly {
		// Whatever is wrong with one pod's holdings, the node's counts should not go stale for it.
		p.status.note(ctx, noteCoverage, "Publishing counts only, as the list of covered pods cannot be written", err)
		report.CountsOnly = true
		obj, err = nrt.Encode(p.options.NodeName, report)
	} else {
		p.status.forget(noteCoverage)
	}
	if err := p.status.record(ctx, sourceEncoding, err); err != nil {
		return err
	}
	p.status.setCoverage(report)
	p.outlets[0].want = obj
	if p.options.FeatureNamespace != "" {
		p.outlets[1].want = nodeFeature(p.options.FeatureNamespace, p.options.NodeName, report)
	}
	return nil
}

// recheck has the next publish make up for anything that cannot be watched.
func (p *publisher) recheck() {
	for _, o := range p.outlets {
		o.recheck = true
	}
}

// watchesAnswered reports whether every object's watch has either started or failed.
func (p *publisher) watchesAnswered() bool {
	for _, o := range p.outlets {
		if o.object == nil {
			continue
		}
		if watching, err := o.object.Watching(); !watching && err == nil {
			return false
		}
	}
	return true
}

// publish writes whatever has changed. It returns when to call it again, or zero if all is written.
func (p *publisher) publish(ctx context.Context) (retry time.Time, err error) {
	for _, o := range p.outlets {
		if o.object == nil {
			err = errors.Join(err, p.status.record(ctx, o.source, p.print(o)))
			continue
		}
		err = errors.Join(err, p.write(ctx, o))
		if !o.retry.IsZero() && (retry.IsZero() || o.retry.Before(retry)) {
			retry = o.retry
		}
	}
	return retry, err
}

func (p *publisher) print(o *outlet) error {
	text, err := yaml.Marshal(o.want)
	if err != nil || bytes.Equal(text, o.text) {
		return err
	}
	separator := ""
	if p.printed {
		separator = "---\n"
	}
	if _, err := io.WriteString(p.options.Output, separator+string(text)); err != nil {
		return fmt.Errorf("printing the object: %w", err)
	}
	o.text, p.printed = text, true
	p.status.wrote(o.source)
	return nil
}

func (p *publisher) write(ctx context.Context, o *outlet) error {
	resource := o.object.Resource.Resource
	watching, watchErr := o.object.Watching()
	if apierrors.IsForbidden(watchErr) {
		p.status.note(ctx, note(resource), "A deleted or altered object will be restored only on the timer: "+
			"the updater needs the right to list and watch "+resource, watchErr)
	}
	// A watch that has come up shows that the server, or the CRD, is back.
	recovered := watching && !o.wasWatching
	if o.wasWatching = watching; !recovered && time.Now().Before(o.retry) {
		return nil
	}
	// Another publisher on the node would otherwise have the two overwrite each other without pause.
	disturbed := o.object.Disturbed()
	if disturbed && o.retry.IsZero() && o.yield() {
		p.status.note(ctx, noteRival, "Something else keeps changing the object; is another topology updater running on this node?", nil)
		return nil
	}

	o.retry = time.Time{}
	wrote, err := o.object.Publish(ctx, o.want, o.recheck)
	if err != nil {
		o.retry = time.Now().Add(backoff(o.failures, firstRewrite, lastRewrite))
		o.failures++
		return p.status.record(ctx, o.source, err)
	}
	o.recheck, o.failures = false, 0
	if wrote {
		klog.FromContext(ctx).V(2).Info("Published", "resource", resource, "restored", disturbed)
		p.status.wrote(o.source)
	}
	return p.status.record(ctx, o.source, nil)
}

// yield counts a repair, and puts it off if there have been many in a row.
func (o *outlet) yield() bool {
	const promptRepairs = 5
	if time.Since(o.lastRepair) > time.Second {
		o.repairs = 0
	}
	o.lastRepair = time.Now()
	if o.repairs++; o.repairs <= promptRepairs {
		return false
	}
	o.retry = o.lastRepair.Add(backoff(o.repairs-promptRepairs, firstRewrite, lastRewrite))
	o.lastRepair = o.retry
	return true
}
