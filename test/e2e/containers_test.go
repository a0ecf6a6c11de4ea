//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/test/e2e/guest"
)

// report is what every container does first: it prints where the kernel lets it run.
const report = `grep _allowed_list /proc/self/status; echo "GPUs: $GPUS"`

var reportPattern = regexp.MustCompile(`(?s)Cpus_allowed_list:\s(\S+).*Mems_allowed_list:\s(\S+).*GPUs: (\S*)`)

// runnable gives a pod's containers something to run.
func runnable(pod *v1.Pod) *v1.Pod {
	script := func(c *v1.Container, ends bool) {
		c.Image, c.Command = guest.Image, []string{"sh", "-c", report}
		if !ends {
			c.Command[2] = "trap 'exit 0' TERM; " + report + "; sleep 1d & wait"
		}
	}
	for i := range pod.Spec.InitContainers {
		c := &pod.Spec.InitContainers[i]
		script(c, !podutil.IsRestartableInitContainer(c))
	}
	for i := range pod.Spec.Containers {
		script(&pod.Spec.Containers[i], false)
	}
	pod.Spec.DNSPolicy = v1.DNSDefault
	pod.Spec.AutomountServiceAccountToken = new(false)
	return pod
}

func (c *cluster) create(pod *v1.Pod) *v1.Pod {
	c.T.Helper()
	return c.Create(runnable(pod))
}

func (c *cluster) run(pod *v1.Pod) *v1.Pod {
	c.T.Helper()
	return c.WaitRunning(c.create(pod))
}

// wantRefused creates a pod that fits the node's totals, and expects numafit to refuse it.
func (c *cluster) wantRefused(pod *v1.Pod) *v1.Pod {
	c.T.Helper()
	pod = c.create(pod)
	if message := c.WaitUnschedulable(pod); !strings.Contains(message, "NUMA") {
		c.T.Fatalf("pod %s was not refused for its zones: %s", pod.Name, message)
	}
	return pod
}

// wantRejected binds a pod past the scheduler, to show that the kubelet does reject it.
func (c *cluster) wantRejected(pod *v1.Pod) {
	c.T.Helper()
	pod.Spec.NodeName = guest.NodeName
	if reason := c.WaitRejected(c.create(pod)); reason != "TopologyAffinityError" {
		c.T.Fatalf("the kubelet rejected pod %s with %s", pod.Name, reason)
	}
}

// placement is where a pod's resources are, in a form that can be compared and printed.
type placement struct {
	CPUs, MemoryZones string
	// GPUZones has an entry for each GPU.
	GPUZones []int
}

// realPlacement adds up what a Guaranteed pod's containers reported. A plain init container keeps
// its CPUs and devices, and not its memory.
func (c *cluster) realPlacement(pod *v1.Pod) placement {
	c.T.Helper()
	cpus, memory, devices := cpuset.New(), cpuset.New(), []string(nil)
	for i, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		fields := c.readReport(pod, container.Name)
		c.T.Logf("%s/%s: CPUs %s, memory in zone %s %s", pod.Name, container.Name, fields[0], fields[1], fields[2])
		if container.Resources.Limits.Cpu().MilliValue()%1000 == 0 {
			cpus = cpus.Union(c.parseSet(fields[0]))
		}
		if i >= len(pod.Spec.InitContainers) || podutil.IsRestartableInitContainer(&container) {
			memory = memory.Union(c.parseSet(fields[1]))
		}
		devices = append(devices, strings.FieldsFunc(fields[2], func(r rune) bool { return r == ',' })...)
	}
	p := placement{CPUs: cpus.String(), MemoryZones: memory.String()}
	slices.Sort(devices)
	for _, id := range slices.Compact(devices) {
		var zone int
		_, err := fmt.Sscanf(id, "zone%d", &zone)
		c.Must(err)
		p.GPUZones = append(p.GPUZones, zone)
	}
	return p
}

// readReport returns a container's CPUs, memory zones and GPUs, from its log.
func (c *cluster) readReport(pod *v1.Pod, container string) []string {
	c.T.Helper()
	var match []string
	c.Eventually(func() error {
		log, err := c.guest.Shell(c.T.Context(), fmt.Sprintf("cat /var/log/pods/*_%s/%s/*.log", pod.UID, container))
		if match = reportPattern.FindStringSubmatch(log); err == nil && match == nil {
			return fmt.Errorf("%s/%s has printed only %q", pod.Name, container, log)
		}
		return err
	})
	return match[1:]
}

func (c *cluster) parseSet(text string) cpuset.CPUSet {
	c.T.Helper()
	set, err := cpuset.Parse(text)
	c.Must(err)
	return set
}

// shownPlacements returns what `kubectl numa nodes` says of each pod, by name.
func (c *cluster) shownPlacements() map[string]placement {
	c.T.Helper()
	type holding struct {
		Amount int
		Zones  []int
	}
	var answer struct {
		Nodes []struct {
			Pods []struct {
				Name, CPUs      string
				Memory, Devices []holding
			}
		}
	}
	c.kubectlNUMA(&answer, "nodes", guest.NodeName)
	shown := map[string]placement{}
	for _, pod := range answer.Nodes[0].Pods {
		p, memory := placement{CPUs: pod.CPUs}, cpuset.New()
		for _, h := range pod.Memory {
			memory = memory.Union(cpuset.New(h.Zones...))
		}
		for _, h := range pod.Devices {
			p.GPUZones = append(p.GPUZones, slices.Repeat(h.Zones, h.Amount)...)
		}
		slices.Sort(p.GPUZones)
		p.MemoryZones = memory.String()
		shown[pod.Name] = p
	}
	return shown
}
