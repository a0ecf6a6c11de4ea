package soak

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

const (
	// strictProfile requires that claimed devices are aligned. The shipped one prefers that, and earmarks nodes here.
	strictProfile       = "strict"
	alignmentAnnotation = "numafit.io/alignment"
)

// cluster has two scheduler replicas under leader election, six nodes with an updater each, and the bystanders' nodes.
type cluster struct {
	*harness.Harness
	schedulers []*program
	nodes      []*node
}

// program is a process that reaches the API server through a link of its own.
type program struct {
	*sandbox.Process
	link *link
	// busy is held by whoever has stopped the process, or is starting it.
	busy sync.Mutex
	// ends has the times at which the process was found to have ended. busy guards it.
	ends []time.Time
}

func (p *program) endings() []time.Time {
	p.busy.Lock()
	defer p.busy.Unlock()
	return slices.Clone(p.ends)
}

type node struct {
	*sandbox.Node
	updater *program
	// oracle belongs to the test's goroutine.
	oracle *oracle
	// busy is held by a fault of the kubelet or of its devices.
	busy sync.Mutex

	mu      sync.Mutex
	journal []entry
	// wentDown is when the kubelet last stopped.
	wentDown time.Time
}

// entry is a step of a kubelet. The time of a restart is when the old kubelet stopped.
type entry struct {
	kubelet.Step
	time time.Time
}

func nodeSpec(policy, scope string) sandbox.NodeSpec {
	spec := harness.Zones(12, 12)
	spec.Config.TopologyPolicy, spec.Config.TopologyScope, spec.Config.MemoryPolicy = policy, scope, kubelet.MemoryStatic
	spec.Machine.Devices = kubelet.DevicesPerZone(pods.GPU, 2, 2)
	spec.AdmitDelay, spec.InitDelay, spec.StopDelay = 20*time.Millisecond, 100*time.Millisecond, 200*time.Millisecond
	return spec
}

func startCluster(t *testing.T) *cluster {
	options := sandbox.WithPodGroups()
	options.Bin = *bin
	c := &cluster{Harness: harness.Own(t, options)}
	// An informer that has failed again and again waits up to a minute, and so may a rejection back-off.
	c.Timeout = 3 * time.Minute

	c.Adopt(c.StartControllers())
	c.addClasses()
	c.AddBystanders(*bystanders)

	for _, policy := range []string{kubelet.PolicySingleNUMANode, kubelet.PolicyRestricted} {
		for _, scope := range []string{kubelet.ScopeContainer, kubelet.ScopeContainer, kubelet.ScopePod} {
			spec := nodeSpec(policy, scope)
			spec.Name, spec.Labels = fmt.Sprint("node-", len(c.nodes)), map[string]string{openLabel: "true"}
			spec.Slices = slices.Concat(nic.Slices(spec.Name, nic.Devices(2, 2)), fpga.Slices(spec.Name, fpga.Devices(2, 2)))
			n := &node{Node: c.AddNode(spec)}
			n.oracle = newOracle(c, n)
			n.Kubelet.Trace(n.note)
			l := newLink(c.Harness, "pods")
			n.updater = c.supervise(c.StartUpdater(n.Node, "-kubeconfig="+l.proxy.Kubeconfig), l)
			c.nodes = append(c.nodes, n)
		}
	}
	for range 2 {
		l := newLink(c.Harness, "pods", "noderesourcetopologies")
		c.schedulers = append(c.schedulers, c.supervise(c.StartScheduler(sandbox.SchedulerOptions{
			Kubeconfig: l.proxy.Kubeconfig, LeaderElection: true, Flags: []string{"-v=" + *verbosity},
			Args: map[string]any{"earmark": map[string]any{"afterSeconds": 2, "timeoutSeconds": 2}},
			Edit: func(config map[string]any) {
				config["profiles"] = append(config["profiles"].([]any), harness.Profile(strictProfile, map[string]any{"claims": map[string]any{"alignment": "Require"}}))
				// The lease outlasts every pause, since leader election cannot stop a frozen leader that wakes up.
				election := config["leaderElection"].(map[string]any)
				election["leaseDuration"], election["renewDeadline"], election["retryPeriod"] = "5s", "3s", "300ms"
			},
		}), l))
	}
	return c
}

func (c *cluster) addClasses() {
	ctx, create := c.T.Context(), metav1.CreateOptions{}
	for _, class := range []*schedulingv1.PriorityClass{
		{ObjectMeta: metav1.ObjectMeta{Name: urgentClass}, Value: 1000},
		{ObjectMeta: metav1.ObjectMeta{Name: politeClass}, Value: 2000, PreemptionPolicy: new(v1.PreemptNever)},
		{ObjectMeta: metav1.ObjectMeta{Name: probeClass}, Value: 3000},
	} {
		_, err := c.Client.SchedulingV1().PriorityClasses().Create(ctx, class, create)
		c.Must(err)
	}
	for _, driver := range []claims.Driver{nic, fpga} {
		_, err := c.Client.ResourceV1().DeviceClasses().Create(ctx, driver.Class(), create)
		c.Must(err)
		_, err = c.Client.ResourceV1().ResourceClaimTemplates(c.Namespace).Create(ctx, claims.Template(driver.Name, driver.Request("device", 1)), create)
		c.Must(err)
	}
}

// supervise restarts a process whenever it has ended, as its kubelet would. A crash fails the test.
func (c *cluster) supervise(process *sandbox.Process, l *link) *program {
	p := &program{Process: process, link: l}
	// With `go test -artifacts` the whole log outlasts the test.
	kept := filepath.Join(c.T.ArtifactDir(), filepath.Base(p.LogPath))
	var supervisor sync.WaitGroup
	supervisor.Go(func() {
		wait.UntilWithContext(c.T.Context(), func(context.Context) {
			p.busy.Lock()
			defer p.busy.Unlock()
			if !p.Running() {
				p.ends = append(p.ends, time.Now())
				c.check(p.Restart())
			}
		}, 100*time.Millisecond)
	})
	c.T.Cleanup(func() {
		supervisor.Wait()
		log := p.Log()
		for _, sign := range []string{"\npanic: ", "\nfatal error: ", "Observed a panic"} {
			if at := strings.Index(log, sign); at >= 0 {
				c.T.Errorf("%s crashed: %.3000s", p.Name, log[at:])
			}
		}
		c.check(os.WriteFile(kept, []byte(log), 0o600))
	})
	return p
}

// check is Must for goroutines other than the test's own.
func (c *cluster) check(err error) {
	c.T.Helper()
	if err != nil {
		c.T.Error(err)
	}
}

// boundPods counts the pods for which a scheduler has sent a binding.
func (c *cluster) boundPods() int {
	names := sets.New[string]()
	for _, s := range c.schedulers {
		names.Insert(s.link.boundPods()...)
	}
	return names.Len()
}

func (n *node) note(step kubelet.Step) {
	n.mu.Lock()
	defer n.mu.Unlock()
	e := entry{step, time.Now()}
	if step.Call == kubelet.CallRestart {
		e.time = n.wentDown
	}
	n.journal = append(n.journal, e)
}

func (n *node) steps() []entry {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.journal)
}

func (n *node) String() string {
	return fmt.Sprintf("%s (%s, %s scope)", n.Name, n.Config.TopologyPolicy, n.Config.TopologyScope)
}
