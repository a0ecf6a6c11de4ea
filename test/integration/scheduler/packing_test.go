package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// gpuNodes adds best-effort nodes of 8 GPUs, one in each of the availability zones given.
func (c *cluster) gpuNodes(availabilityZones ...string) (nodes []*node) {
	c.T.Helper()
	for _, zone := range availabilityZones {
		spec := zonesUnder(kubelet.PolicyBestEffort, 32, 32)
		spec.Config.TopologyScope = kubelet.ScopePod
		spec.Machine.Devices = append(kubelet.Devices(pods.GPU, 4, 0), kubelet.Devices(pods.GPU, 4, 1)...)
		spec.Labels = map[string]string{v1.LabelTopologyZone: zone}
		nodes = append(nodes, c.node(spec))
	}
	return nodes
}

// workload returns a pod of a new controller of that kind, with 4 CPUs for each GPU.
func workload(kind string, gpus int, options ...pods.Option) *v1.Pod {
	name := unique("workload")
	resources := []v1.ResourceList{pods.CPU(4 * max(gpus, 1))}
	if gpus > 0 {
		resources = append(resources, pods.GPUs(gpus))
	}
	pod := pods.New(name, append([]pods.Option{pods.App("app", resources...), pods.Label("app", name)}, options...)...)
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
	if kind == "Job" {
		pod.Spec.RestartPolicy = v1.RestartPolicyNever
	}
	return pod
}

func nodeOf(pod *v1.Pod) string { return pod.Spec.NodeName }

// spreads waits until the pods run, and expects so many of them for each value of key, the most first.
func (c *cluster) spreads(list []*v1.Pod, key func(*v1.Pod) string, want ...int) {
	c.T.Helper()
	counts := map[string]int{}
	for _, pod := range list {
		counts[key(c.WaitRunning(pod))]++
	}
	got := slices.Sorted(maps.Values(counts))
	slices.Reverse(got)
	if !slices.Equal(got, want) {
		c.T.Errorf("the pods of %s are spread as %v, want %v", list[0].Labels["app"], counts, want)
	}
}

// empty removes pods, and waits until the scheduler knows.
func (c *cluster) empty(nodes []*node, list []*v1.Pod) {
	c.T.Helper()
	c.remove(list...)
	for _, n := range nodes {
		c.WaitReported(n.Node)
	}
	c.catchUp()
}

func TestPodsArePackedOntoWholeNodes(t *testing.T) {
	c := newCluster(harness.Own(t, sandbox.WithPodGroups()))
	c.start(sandbox.SchedulerOptions{Edit: addProfiles(
		profile("fragmentation", object{"scoringStrategy": object{"type": "LeastFragmentation"}}),
		object{
			"schedulerName": "migrated", "plugins": enabledAt("filter", "score"),
			"pluginConfig": []any{object{"name": pluginName, "args": object{"scoringStrategy": object{"type": "MostAllocated"}}}},
		},
	)})
	nodes := c.gpuNodes("a", "a", "a", "a", "a", "a")
	const whole = "numafit_whole_nodes_free"
	c.WaitMetric(c.scheduler, 6, whole, fmt.Sprintf("resource=%q", pods.GPU))

	halves := c.Replicas(6, workload("Job", 4))
	c.spreads(halves, nodeOf, 2, 2, 2)
	c.WaitMetric(c.scheduler, 3, whole, fmt.Sprintf("resource=%q", pods.GPU))
	large := c.Replicas(3, workload("Job", 8, pods.Burstable()))
	c.spreads(large, nodeOf, 1, 1, 1)
	c.empty(nodes, append(halves, large...))

	for name, pod := range map[string]*v1.Pod{
		"a Job":                      workload("Job", 1),
		"a Burstable Job":            workload("Job", 1, pods.Burstable()),
		"replicas":                   workload("ReplicaSet", 1),
		"Burstable replicas":         workload("ReplicaSet", 1, pods.Burstable()),
		"a gang":                     workload("StatefulSet", 1, c.Gang("gang", 24, "")),
		"a profile with no weight":   workload("Job", 1, pods.Scheduler("fragmentation")),
		"one from scheduler-plugins": workload("Job", 1, pods.Scheduler("migrated")),
	} {
		t.Log(name)
		list := c.Replicas(24, pod)
		c.spreads(list, nodeOf, 8, 8, 8)
		c.empty(nodes, list)
	}
}

func TestAServiceSurvivesTheLossOfANodeOrZone(t *testing.T) {
	c := parallel(t)
	c.start(sandbox.SchedulerOptions{})
	nodes := c.gpuNodes("a", "a", "a", "b", "b", "c")
	zoneOf := func(pod *v1.Pod) string {
		return nodes[slices.IndexFunc(nodes, func(n *node) bool { return n.Name == pod.Spec.NodeName })].Labels[v1.LabelTopologyZone]
	}
	for _, test := range []struct {
		pod  *v1.Pod
		want []int
	}{
		{workload("StatefulSet", 0), []int{1, 1}},
		{workload("StatefulSet", 0), []int{1, 1, 1}},
		{workload("ReplicaSet", 1, pods.Burstable()), []int{1, 1, 1}},
		{workload("ReplicaSet", 1), []int{2, 2, 1}},
		{workload("Job", 1), []int{3}},
		{workload("StatefulSet", 1, pods.Annotation("numafit.io/spread", "false")), []int{3}},
		{workload("StatefulSet", 1, pods.Label("leaderworkerset.sigs.k8s.io/name", "model")), []int{3}},
	} {
		count := 0
		for _, n := range test.want {
			count += n
		}
		list := c.Replicas(count, test.pod)
		c.spreads(list, nodeOf, test.want...)
		c.spreads(list, zoneOf, test.want...)
		c.empty(nodes, list)
	}

	// A new leader counts the replicas that run.
	var list []*v1.Pod
	database := workload("StatefulSet", 0)
	for range 3 {
		database.Name = unique("database")
		list = append(list, c.runs(database.DeepCopy()))
		c.restart()
	}
	c.spreads(list, zoneOf, 1, 1, 1)

	// The rule makes no pod wait.
	c.spreads(c.Replicas(3, workload("StatefulSet", 1, nodes[0].only())), nodeOf, 3)
}

func TestSoftConstraintsComeAfterAlignmentAndBeforePacking(t *testing.T) {
	c := parallel(t)
	c.start(sandbox.SchedulerOptions{})
	nodes := c.gpuNodes("a", "b", "c")
	own := func(pod *v1.Pod) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{"app": pod.Name}}
	}
	term := func(pod *v1.Pod) []v1.WeightedPodAffinityTerm {
		return []v1.WeightedPodAffinityTerm{{Weight: 1, PodAffinityTerm: v1.PodAffinityTerm{TopologyKey: v1.LabelHostname, LabelSelector: own(pod)}}}
	}
	apart := func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: term(pod)}}
	}
	together := func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: term(pod)}}
	}
	evenly := func(pod *v1.Pod) {
		pod.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: v1.LabelTopologyZone, WhenUnsatisfiable: v1.ScheduleAnyway, LabelSelector: own(pod)},
		}
	}
	for pod, want := range map[*v1.Pod][]int{
		workload("Job", 1, apart): {1, 1, 1}, workload("Job", 1, evenly): {1, 1, 1}, workload("StatefulSet", 1, together): {3},
	} {
		list := c.Replicas(3, pod)
		c.spreads(list, nodeOf, want...)
		c.empty(nodes, list)
	}

	lands := func(pod *v1.Pod, on ...*node) {
		t.Helper()
		if got := nodeOf(c.runs(pod)); !slices.ContainsFunc(on, func(n *node) bool { return n.Name == got }) {
			t.Errorf("%s is on %s, want %s", pod.Name, got, on[0].Name)
		}
	}
	prefersC := func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{
			Weight: 1, Preference: v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelTopologyZone, Operator: v1.NodeSelectorOpIn, Values: []string{"c"}}}},
		}}}}
	}
	lands(workload("Job", 1, nodes[0].only()), nodes[0])
	lands(workload("Job", 3, prefersC), nodes[2])
	lands(workload("Job", 3, prefersC), nodes[2])
	// That leaves one GPU in each zone.
	lands(workload("Job", 2, prefersC), nodes[0])

	for _, n := range []*node{nodes[0], nodes[2]} {
		_, err := c.Client.CoreV1().Nodes().Patch(t.Context(), n.Name, types.MergePatchType,
			[]byte(`{"spec":{"taints":[{"key":"worn","effect":"PreferNoSchedule"}]}}`), metav1.PatchOptions{})
		c.Must(err)
	}
	c.node(harness.Zones(2)) // Once the scheduler has this node, it has the taints.
	for range 3 {
		lands(workload("Job", 1), nodes[1])
	}
}

func TestPodsWithNoDeviceKeepOffGPUNodes(t *testing.T) {
	c := parallel(t)
	c.start(sandbox.SchedulerOptions{})
	gpus := c.gpuNodes("a", "a")
	c.runs(workload("Job", 1, gpus[0].only()))
	plain := c.zones(16, 16)
	isOnPlain := func(pod *v1.Pod) string { return fmt.Sprint(pod.Spec.NodeName == plain.Name) }
	list := slices.Concat(c.Replicas(4, workload("Job", 0)), c.Replicas(4, workload("Job", 0, pods.Burstable())))
	c.spreads(list, isOnPlain, 8)
	if got := nodeOf(c.Get(list[0])); got != plain.Name {
		t.Errorf("the pods are on %s, want %s", got, plain.Name)
	}
	// With no choice left, the whole GPU node is the last to go.
	if got := nodeOf(c.runs(workload("Job", 0))); got != gpus[0].Name {
		t.Errorf("the next pod is on %s, want %s", got, gpus[0].Name)
	}
}
