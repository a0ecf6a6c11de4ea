package updater

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"sigs.k8s.io/yaml"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/apiclient"
)

const (
	// heartbeatAnnotation changes at every heartbeat, since a write that changes nothing gives watchers no event.
	heartbeatAnnotation = "numafit.io/heartbeat"
	// promptRepairs is how many times in a row the updater undoes another writer's change without delay.
	promptRepairs = 5
)

// writeBackoff grows longer than the back-off of scans, since all nodes share the API server.
func writeBackoff() wait.Backoff {
	return wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: jitter, Steps: math.MaxInt, Cap: 30 * time.Second}
}

func topologySpec(node string) apiclient.ObjectSpec {
	return apiclient.ObjectSpec{
		Resource:  v1alpha2.SchemeGroupVersion.WithResource("noderesourcetopologies"),
		Name:      node,
		Fields:    []string{"attributes", "topologyPolicies", "zones"},
		Patchable: true,
		Annotations: []string{
			heartbeatAnnotation,
			// resource-topology-exporter writes these. Readers would take its fingerprint for ours.
			"topology.node.k8s.io/fingerprint",
			"k8stopoawareschedwg/rte-update",
			"k8stopoawareschedwg/sleep-duration",
			"k8stopoawareschedwg/update-interval",
		},
	}
}

// object is *apiclient.Object.
type object interface {
	Watching() (bool, error)
	ModifiedExternally() bool
	Publish(ctx context.Context, obj runtime.Object, recheck bool) (wrote bool, err error)
}

// publisher turns reports into objects, and writes or prints them.
type publisher struct {
	options *Options
	status  *status
	clock   clock.PassiveClock
	// targets has the NodeResourceTopology, and then the NodeFeature if there is one.
	targets []*target
	// heartbeat is the time of the last heartbeat, or zero.
	heartbeat time.Time
	printed   bool
}

// target is one object. Each backs off by itself, so that trouble with one never delays the other.
type target struct {
	source     source
	resource   string
	watchTopic topic
	// object is nil if the content goes to the output.
	object object
	want   runtime.Object
	// text is what was last printed.
	text []byte

	recheck, wasWatching bool
	// retry is when the next write may be made, or zero if none is waiting.
	retry    time.Time
	failures wait.Backoff
	// repairs counts the writes in a row that undid another writer's change.
	repairs       int
	lastRepair    time.Time
	repairBackoff wait.Backoff
}

// newPublisher calls open for each object, unless they go to the output.
func newPublisher(options *Options, status *status, clk clock.PassiveClock, open func(apiclient.ObjectSpec) object) *publisher {
	p := &publisher{options: options, status: status, clock: clk}
	add := func(source source, watchTopic topic, spec apiclient.ObjectSpec) {
		t := &target{source: source, resource: spec.Resource.Resource, watchTopic: watchTopic, failures: writeBackoff()}
		if options.Output == nil {
			t.object = open(spec)
		}
		p.targets = append(p.targets, t)
	}
	add(sourceTopology, topicTopologyWatch, topologySpec(options.NodeName))
	if options.FeatureNamespace != "" {
		add(sourceFeature, topicFeatureWatch, featureSpec(options.FeatureNamespace, options.NodeName))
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
		p.status.logOnce(ctx, topicPodList, "Publishing counts only, as the list of pods cannot be written", err)
		report.CountsOnly = true
		obj, err = nrt.Encode(p.options.NodeName, report)
	} else {
		p.status.forget(topicPodList)
	}
	if err := p.status.record(ctx, sourceEncoding, err); err != nil {
		return err
	}
	if !p.heartbeat.IsZero() {
		obj.Annotations = map[string]string{heartbeatAnnotation: p.heartbeat.UTC().Format(time.RFC3339Nano)}
	}
	p.status.setReportedPods(report)
	p.targets[0].want = obj
	if p.options.FeatureNamespace != "" {
		p.targets[1].want = nodeFeature(p.options.FeatureNamespace, p.options.NodeName, report)
	}
	return nil
}

// recheck makes the next publish verify what cannot be watched.
func (p *publisher) recheck() {
	for _, t := range p.targets {
		t.recheck = true
	}
}

// watchesAnswered reports whether every object's watch has either started or failed.
func (p *publisher) watchesAnswered() bool {
	for _, t := range p.targets {
		if t.object == nil {
			continue
		}
		if watching, err := t.object.Watching(); !watching && err == nil {
			return false
		}
	}
	return true
}

// publish writes whatever has changed. It returns when to call it again, or zero if all is written.
func (p *publisher) publish(ctx context.Context) (retry time.Time, err error) {
	for _, t := range p.targets {
		if t.object == nil {
			err = errors.Join(err, p.status.record(ctx, t.source, p.print(t)))
			continue
		}
		err = errors.Join(err, p.write(ctx, t))
		if !t.retry.IsZero() && (retry.IsZero() || t.retry.Before(retry)) {
			retry = t.retry
		}
	}
	return retry, err
}

func (p *publisher) print(t *target) error {
	text, err := yaml.Marshal(t.want)
	if err != nil || bytes.Equal(text, t.text) {
		return err
	}
	separator := ""
	if p.printed {
		separator = "---\n"
	}
	if _, err := io.WriteString(p.options.Output, separator+string(text)); err != nil {
		return fmt.Errorf("printing the object: %w", err)
	}
	t.text, p.printed = text, true
	p.status.wrote(t.source)
	return nil
}

func (p *publisher) write(ctx context.Context, t *target) error {
	watching, watchErr := t.object.Watching()
	if apierrors.IsForbidden(watchErr) {
		p.status.logOnce(ctx, t.watchTopic, "A deleted or altered object will be restored only on the timer: "+
			"the updater needs the right to list and watch "+t.resource, watchErr)
	}
	// A watch that has come up shows that the server, or the CRD, is back.
	recovered := watching && !t.wasWatching
	t.wasWatching = watching
	if !recovered && p.clock.Now().Before(t.retry) {
		return nil
	}
	// With another updater on the node, the two would otherwise overwrite each other without pause.
	modified := t.object.ModifiedExternally()
	if modified && t.retry.IsZero() && t.delayRepair(p.clock.Now()) {
		p.status.logOnce(ctx, topicOtherWriter, "Something else keeps changing the object; is another topology updater running on this node?", nil)
		return nil
	}

	t.retry = time.Time{}
	wrote, err := t.object.Publish(ctx, t.want, t.recheck)
	if err != nil {
		t.retry = p.clock.Now().Add(t.failures.Step())
		return p.status.record(ctx, t.source, err)
	}
	t.recheck, t.failures = false, writeBackoff()
	if wrote {
		klog.FromContext(ctx).V(2).Info("Published", "resource", t.resource, "restored", modified)
		p.status.wrote(t.source)
	}
	return p.status.record(ctx, t.source, nil)
}

// delayRepair counts a repair, and puts it off if there have been many, each within a second of the last.
func (t *target) delayRepair(now time.Time) bool {
	if now.Sub(t.lastRepair) > time.Second {
		t.repairs, t.repairBackoff = 0, writeBackoff()
	}
	t.lastRepair = now
	t.repairs++
	if t.repairs <= promptRepairs {
		return false
	}
	t.retry = now.Add(t.repairBackoff.Step())
	t.lastRepair = t.retry
	return true
}
