package dra

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// caseLabel keeps a case's pods on its own nodes, since the scheduler may not have seen the others go.
const caseLabel = "test.numafit.io/case"

// cluster is one case's namespace and nodes.
type cluster struct {
	*harness.Harness
	scheduler *sandbox.Process
	nodes     map[string]*sandbox.Node
	names     int
}

func (c *cluster) unique(kind string) string {
	c.names++
	return fmt.Sprintf("%s-%s-%d", c.Namespace, kind, c.names)
}

// pool is one driver's devices on a node.
type pool func(node string) []*resourceapi.ResourceSlice

func poolOf(driver claims.Driver, devices []resourceapi.Device, counters ...resourceapi.CounterSet) pool {
	return func(node string) []*resourceapi.ResourceSlice { return driver.Slices(node, devices, counters...) }
}

// gpus is a pool with these numbers of GPUs in its zones.
func gpus(counts ...int) pool { return poolOf(gpu, gpu.Devices(counts...)) }

// node adds a node with its devices and its updater, and waits until the scheduler has its topology.
func (c *cluster) node(spec sandbox.NodeSpec, pools ...pool) *sandbox.Node {
	c.T.Helper()
	spec.Name, spec.Labels = c.unique("node"), map[string]string{caseLabel: c.Namespace}
	for _, p := range pools {
		spec.Slices = append(spec.Slices, p(spec.Name)...)
	}
	n := c.AddNode(spec)
	c.nodes[n.Name] = n
	c.StartUpdater(n)
	c.CatchUp(c.scheduler)
	return n
}

// republish changes the devices in a node's first slice.
func (c *cluster) republish(n *sandbox.Node, devices []resourceapi.Device) {
	c.T.Helper()
	client := c.Client.ResourceV1().ResourceSlices()
	slice, err := client.Get(c.T.Context(), n.Slices[0].Name, metav1.GetOptions{})
	c.Must(err)
	slice.Spec.Devices = devices
	slice.Spec.Pool.Generation++
	n.Slices[0], err = client.Update(c.T.Context(), slice, metav1.UpdateOptions{})
	c.Must(err)
}

// template creates a template, and returns the option by which containers use a claim from it. The
// claim has the name of its first request.
func (c *cluster) template(template *resourceapi.ResourceClaimTemplate, containers ...string) pods.Option {
	c.T.Helper()
	template.Name = c.unique("template")
	_, err := c.Client.ResourceV1().ResourceClaimTemplates(c.Namespace).Create(c.T.Context(), template, metav1.CreateOptions{})
	c.Must(err)
	return claims.FromTemplate(template.Spec.Spec.Devices.Requests[0].Name, template.Name, containers...)
}

// claiming is template for the container "app".
func (c *cluster) claiming(requests ...resourceapi.DeviceRequest) pods.Option {
	c.T.Helper()
	return c.template(claims.Template("", requests...), "app")
}

// withGPUs is claiming for a number of GPUs.
func (c *cluster) withGPUs(n int) pods.Option { return c.claiming(gpu.Request("gpu", n)) }

// claim creates a claim, and returns the option by which the container "app" uses it.
func (c *cluster) claim(name string, requests ...resourceapi.DeviceRequest) pods.Option {
	c.T.Helper()
	_, err := c.Client.ResourceV1().ResourceClaims(c.Namespace).Create(c.T.Context(), claims.New(name, requests...), metav1.CreateOptions{})
	c.Must(err)
	return claims.Existing(name, name, "app")
}

// create creates a pod for the case's nodes.
func (c *cluster) create(pod *v1.Pod) *v1.Pod {
	c.T.Helper()
	pods.Selecting(caseLabel, c.Namespace)(pod)
	return c.Create(pod)
}

// burst creates n pods of one container, "app".
func (c *cluster) burst(n, cpus int, options ...pods.Option) (list []*v1.Pod) {
	c.T.Helper()
	for range n {
		list = append(list, c.create(pods.Pinned(c.unique("pod"), cpus, options...)))
	}
	return list
}

func (c *cluster) pods() []v1.Pod {
	c.T.Helper()
	list, err := c.Client.CoreV1().Pods(c.Namespace).List(c.T.Context(), metav1.ListOptions{})
	c.Must(err)
	return list.Items
}

// settle waits until the scheduler knows what each kubelet has given out.
func (c *cluster) settle() {
	c.T.Helper()
	for _, n := range c.nodes {
		c.WaitReported(n)
	}
	c.CatchUp(c.scheduler)
}

// occupy runs a pod with no claim on a node.
func (c *cluster) occupy(n *sandbox.Node, cpus int, options ...pods.Option) *v1.Pod {
	c.T.Helper()
	pod := c.WaitRunning(c.Create(pods.Pinned(c.unique("occupant"), cpus, append(options, pods.OnNode(n.Name))...)))
	c.settle()
	return pod
}

// remove deletes pods, and waits until their CPUs and devices are free.
func (c *cluster) remove(list ...*v1.Pod) {
	c.T.Helper()
	for _, pod := range list {
		c.Delete(pod)
	}
	for _, pod := range list {
		c.WaitGone(pod)
		c.waitUnreserved(pod)
	}
	c.settle()
}

func (c *cluster) waitUnreserved(pod *v1.Pod) {
	c.T.Helper()
	c.Eventually(func() error {
		list, err := c.Client.ResourceV1().ResourceClaims(c.Namespace).List(c.T.Context(), metav1.ListOptions{})
		c.Must(err)
		for _, claim := range list.Items {
			if slices.ContainsFunc(claim.Status.ReservedFor, func(r resourceapi.ResourceClaimConsumerReference) bool { return r.UID == pod.UID }) {
				return fmt.Errorf("the claim %s is still reserved for %s", claim.Name, pod.Name)
			}
		}
		return nil
	})
}

// placements waits until a pod runs, and returns where its containers' CPUs and devices are.
func (c *cluster) placements(pod *v1.Pod) []sandbox.Placement {
	c.T.Helper()
	pod = c.WaitRunning(pod)
	placements, err := c.nodes[pod.Spec.NodeName].Placements(c.T.Context(), pod)
	c.Must(err)
	return placements
}

// lands expects a pod to run as described. Each container is given as the zones of its CPUs and the zone
// of each of its devices, as in "cpus [1] devices [1 1]".
func (c *cluster) lands(pod *v1.Pod, want ...string) *v1.Pod {
	c.T.Helper()
	var got []string
	for _, p := range c.placements(pod) {
		var zones []int
		for _, device := range p.Devices {
			zones = append(zones, device.Zone)
		}
		slices.Sort(zones)
		got = append(got, fmt.Sprintf("cpus %v devices %v", p.CPUZones, zones))
	}
	if !slices.Equal(got, want) {
		c.T.Fatalf("pod %s has %q, want %q", pod.Name, got, want)
	}
	return c.Get(pod)
}

// runs creates a pod, expects it to land as described, and waits until the scheduler knows of that.
func (c *cluster) runs(pod *v1.Pod, want ...string) *v1.Pod {
	c.T.Helper()
	pod = c.lands(c.create(pod), want...)
	c.settle()
	return pod
}

// waits creates a pod and expects the scheduler to refuse it, with a message that has all of the parts.
func (c *cluster) waits(pod *v1.Pod, parts ...string) *v1.Pod {
	c.T.Helper()
	pod = c.create(pod)
	c.WaitUnschedulable(pod)
	// The first refusal can be for a claim that the scheduler has yet to see.
	return c.WaitPod(pod, fmt.Sprintf("refused with %q", parts), func(p *v1.Pod) bool {
		message := sandbox.Unschedulable(p)
		return message != "" && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(message, part) })
	})
}

// outcome counts the pods of a case.
type outcome struct{ aligned, split, pending int }

// endsWith waits until so many of the case's pods run, and the rest are refused. It then
// expects the running ones to be aligned and split as given.
func (c *cluster) endsWith(want outcome) {
	c.T.Helper()
	c.WaitTally(sandbox.Tally{Admitted: want.aligned + want.split, Unschedulable: want.pending})
	got := outcome{pending: want.pending}
	for _, pod := range c.pods() {
		switch {
		case !sandbox.Admitted(&pod):
		case slices.ContainsFunc(c.placements(&pod), sandbox.Placement.Split):
			got.split++
		default:
			got.aligned++
		}
	}
	if got != want {
		c.T.Fatalf("the pods are %+v, want %+v", got, want)
	}
}

func (c *cluster) events() []eventsv1.Event {
	c.T.Helper()
	list, err := c.Client.EventsV1().Events(c.Namespace).List(c.T.Context(), metav1.ListOptions{})
	c.Must(err)
	return list.Items
}

// event waits for an event about a pod whose note has all of the parts, and returns its type.
func (c *cluster) event(pod *v1.Pod, reason string, parts ...string) (eventType string) {
	c.T.Helper()
	c.Eventually(func() error {
		var notes []string
		for _, e := range c.events() {
			if e.Regarding.UID != pod.UID || e.Reason != reason {
				continue
			}
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(e.Note, part) }) {
				eventType = e.Type
				return nil
			}
			notes = append(notes, e.Note)
		}
		return fmt.Errorf("pod %s has no event %s with %q, only %q", pod.Name, reason, parts, notes)
	})
	return eventType
}
