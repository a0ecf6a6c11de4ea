package fleet

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
	"github.com/numafit/numafit/internal/placement/claims"
)

const (
	// auditPeriod is the time between two looks at the nodes that have changed.
	auditPeriod = 2 * time.Second
	// eventsPerAudit bounds the events on other people's pods. The rest get theirs later.
	eventsPerAudit = 10
	// reauditPeriod is how long a finding lasts if neither the pod nor its holding changes. A driver may move a device's zone.
	reauditPeriod = 10 * time.Minute

	// resultUnknownAnnotation is for a pod that has no worse fault.
	resultUnknownAnnotation = "unknown_annotation"
)

// Fault is what is wrong with a running pod, as an event has it.
type Fault struct {
	Pod             *v1.Pod
	Reason, Message string
}

// DevicesApart is the fault of a pod that is split from its DRA devices, as package dra words it.
func DevicesApart(pod *v1.Pod, nodeName, message string) Fault {
	return Fault{pod, "DevicesNotAligned", fmt.Sprintf("On node %s, %s.", nodeName, message)}
}

// nodeAudit is the findings on one node's pods.
type nodeAudit struct {
	// These are what the findings follow from. view is nil if some of them are still open.
	host    *host
	changes int
	view    *fit.NodeView
	expires time.Time

	pods map[types.UID]*finding
}

type finding struct {
	pod *v1.Pod
	// machine is set once the finding is final, for that machine.
	machine *numa.Machine
	// result is the label of the gauge, or "" for a pod that is not counted.
	result string
	// fault is set until the pod has its event.
	fault    *Fault
	reported bool
}

// RunAudits audits the running pods until ctx ends. Only the leader calls it.
func (f *Fleet) RunAudits(ctx context.Context) {
	wait.NonSlidingUntilWithContext(ctx, f.audit, auditPeriod)
}

// Audited returns how many pods had each result in the last audit, or nil before the first.
func (f *Fleet) Audited() map[string]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.audited
}

func (f *Fleet) audit(ctx context.Context) {
	counts := map[string]int{placement.StateAligned: 0, placement.StateSplit: 0, placement.StateNotPinned: 0, resultUnknownAnnotation: 0}
	audits, devices := make(map[string]*nodeAudit, len(f.audits)), sync.OnceValue(f.devices)
	var unreported []*finding
	for _, object := range f.nodeObjects() {
		a := f.auditNode(object.Name, devices)
		audits[object.Name] = a
		for _, found := range a.pods {
			if found.result != "" {
				counts[found.result]++
			}
			if found.fault != nil && len(unreported) < eventsPerAudit {
				unreported = append(unreported, found)
			}
		}
	}
	f.audits = audits
	f.mu.Lock()
	f.audited = counts
	f.mu.Unlock()
	for _, found := range unreported {
		if f.options.Report(ctx, *found.fault) {
			found.fault, found.reported = nil, true
		}
	}
}

// auditNode looks again at those of a node's pods that have changed, or that its NRT had not reported.
func (f *Fleet) auditNode(name string, devices func() *claims.Devices) *nodeAudit {
	earlier, view, now := f.audits[name], f.options.View(name), f.now()
	if earlier == nil {
		earlier = &nodeAudit{}
	}
	a, expired := &nodeAudit{view: view, expires: earlier.expires, pods: map[types.UID]*finding{}}, !now.Before(earlier.expires)
	var pods []*v1.Pod
	f.mu.Lock()
	if a.host = f.hosts[name]; a.host != nil {
		a.changes = a.host.changes
	}
	same := a.host == earlier.host && a.changes == earlier.changes && view == earlier.view && !expired
	if !same && a.host != nil {
		pods = slices.Clone(a.host.pods)
	}
	f.mu.Unlock()
	if same {
		return earlier
	}
	if expired {
		a.expires = now.Add(wait.Jitter(reauditPeriod/2, 1))
	}

	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || !podinfo.Pinned(pod) && !podinfo.HoldsClaims(pod) && !placement.AddressesNumafit(pod) {
			continue
		}
		last := earlier.pods[pod.UID]
		if last != nil && last.pod == pod && last.machine != nil && view.Snapshot != nil && last.machine == view.Snapshot.Machine && !expired {
			a.pods[pod.UID] = last
			continue
		}
		audit := placement.AuditOf(pod, view, func(pod *v1.Pod, view *fit.NodeView, holding *numa.Holding) (found placement.ClaimAudit) {
			if podinfo.HoldsClaims(pod) {
				found = devices().Audit(pod, view, holding)
			}
			if found.Unread && devices().Known() {
				a.view = nil // The watch of claims is behind, and its catching up changes neither the pod nor the view.
			}
			return found
		})
		found := findingOf(pod, audit, last != nil && last.reported)
		if audit.State != "" {
			found.machine = view.Snapshot.Machine
		}
		a.pods[pod.UID] = found
	}
	return a
}

func findingOf(pod *v1.Pod, audit placement.Audit, reported bool) *finding {
	found, fault := &finding{pod: pod, reported: reported}, &Fault{Pod: pod}
	switch unknown := placement.UnknownAnnotation(pod); {
	case audit.Reason == placement.ReasonDevicesApart:
		found.result, *fault = audit.State, DevicesApart(pod, pod.Spec.NodeName, audit.Message)
	case audit.State == placement.StateSplit:
		found.result, fault.Reason = audit.State, "PodSplit"
		fault.Message = fmt.Sprintf("The pod is split across the NUMA zones of node %s: %s.", pod.Spec.NodeName, audit.Message)
	case audit.Faulty():
		found.result, fault.Reason = audit.State, "PodNotPinned"
		fault.Message = fmt.Sprintf("The pod asks for alignment, and is not pinned on node %s: %s.", pod.Spec.NodeName, audit.Message)
	case unknown != "":
		found.result, fault.Reason = resultUnknownAnnotation, "UnknownAnnotation"
		fault.Message = fmt.Sprintf("The pod's request has no effect: %s.", unknown)
	case audit.State == placement.StateAligned:
		found.result = audit.State
	}
	if fault.Reason != "" && !reported {
		found.fault = fault
	}
	return found
}
