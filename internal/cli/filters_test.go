package cli

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"

	"github.com/numafit/numafit/internal/cli/capacity"
	"github.com/numafit/numafit/internal/cli/explain"
	"github.com/numafit/numafit/internal/cli/plan"
	"github.com/numafit/numafit/internal/placement"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const hostname = v1.LabelHostname

// racks has a node of two zones of 8 CPUs for each name, whose first letter is its rack.
func racks(t testing.TB, running map[string][]*v1.Pod, names ...string) *saved {
	s := &saved{TB: t}
	for _, name := range names {
		s.node(name, spec{running: running[name]}).Labels = map[string]string{hostname: name, "rack": name[:1]}
	}
	return s
}

// withRule returns a Job whose pods have the label app, and one more field in their spec.
func withRule(name string, replicas, cpus int, field string) string {
	return strings.Replace(job(name, replicas, cpus), "template: {spec: {", fmt.Sprintf("template: {metadata: {labels: {app: %s}}, spec: {%s, ", name, field), 1)
}

func near(kind, app, key string) string {
	return fmt.Sprintf("affinity: {%s: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: %s, labelSelector: {matchLabels: {app: %s}}}]}}", kind, key, app)
}

func spread(app, key string) string {
	return fmt.Sprintf("topologySpreadConstraints: [{topologyKey: %s, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: %s}}}]", key, app)
}

func repels(app string) pods.Option {
	return func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{{
			TopologyKey: hostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
		}}}}
	}
}

func hostPort(pod *v1.Pod) { pod.Spec.Containers[0].Ports = []v1.ContainerPort{{HostPort: 80}} }

func TestPlansKeepToTheStockFilters(t *testing.T) {
	// A node has room for 4 pods of 4 CPUs. The running pods leave a1 with room for 3, and c1 for 1.
	cluster := racks(t, map[string][]*v1.Pod{
		"a1": {pods.Pinned("shy", 4, repels("noisy"), hostPort)},
		"c1": {pods.Pinned("db", 8, pods.Label("app", "db")), pods.Pinned("cache", 4)},
	}, "a1", "a2", "b1", "c1", "d1")
	withPort := strings.Replace(job("j", 9, 4), "name: app,", "name: app, ports: [{containerPort: 80, hostPort: 80}],", 1)
	byJobName := strings.Replace(near("podAntiAffinity", "j", "rack"), "{matchLabels: {app: j}}", "{}, matchLabelKeys: [job-name]", 1)
	for _, tc := range []struct {
		name, objects string
		want          []string
		reason        string
	}{
		{"a host port", withPort, []string{"j 4/9"}, "host_ports"},
		{"one to a node", withRule("j", 9, 4, near("podAntiAffinity", "j", hostname)), []string{"j 5/9"}, "pod_anti_affinity"},
		{"one to a rack", withRule("j", 9, 4, near("podAntiAffinity", "j", "rack")), []string{"j 4/9"}, "pod_anti_affinity"},
		{"one to a rack, by a label that the controller adds", withRule("j", 9, 4, byJobName), []string{"j 4/9"}, "pod_anti_affinity"},
		{"a running pod's anti-affinity", withRule("noisy", 20, 4, "priority: 0"), []string{"noisy 13/20"}, "pod_anti_affinity"},
		{"beside a running pod", withRule("j", 9, 4, near("podAffinity", "db", "rack")), []string{"j 1/9"}, "pod_affinity"},
		{"beside a pod from later in the file", withRule("j", 9, 4, near("podAffinity", "head", hostname)) + "---\n" +
			withRule("head", 1, 4, "nodeSelector: {rack: b}"), []string{"j 3/9", "head 1/1"}, "pod_affinity"},
		{"the smallest rack bounds a spread", withRule("j", 20, 4, spread("j", "rack")), []string{"j 7/20"}, "topology_spread"},
		{"the smallest node bounds a spread", withRule("j", 20, 4, spread("j", hostname)), []string{"j 9/20"}, "topology_spread"},
		{"a rule that cannot be parsed", withRule("j", 1, 4, near("podAffinity", `"not a value"`, "rack")), []string{"j 0/1"}, "invalid_rule"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := &saved{t, cluster.objects}
			r := decode[plan.Report](s, exitNo, "plan", "-f", s.text(tc.objects))
			w := r.Workloads[0]
			s.same(tc.want, placed(r))
			if !slices.ContainsFunc(w.Refusals, func(r placement.Refusals) bool { return r.Reason == tc.reason }) {
				t.Errorf("refusals = %+v", w.Refusals)
			}
			if strings.Contains(strings.Join(w.Notes, ""), "Not checked") {
				t.Errorf("notes = %q", w.Notes)
			}
		})
	}
}

func TestWhatIfsKeepToTheStockFilters(t *testing.T) {
	s := racks(t, map[string][]*v1.Pod{
		"a1": {replica("web-1", 2, pods.Label("app", "web"), repels("web"))},
		"b1": {replica("web-2", 2, pods.Label("app", "web"), repels("web")), pods.Pinned("agent", 1, hostPort, ownedBy("DaemonSet", "agent"))},
	}, "a1", "b1")
	if r := decode[plan.Report](s, exitNo, "plan", "--drain", "a1"); r.MoreNodes.Count != 1 {
		t.Errorf("a drained pod may not join its twin, and needs a new node: %+v", r)
	}
	decode[plan.Report](s, exitYes, "plan", "--drain", "a1", "--add-nodes", "1", "--like", "a1")

	withPort := s.text(strings.Replace(job("j", 2, 1), "name: app,", "name: app, ports: [{containerPort: 80, hostPort: 80}],", 1))
	if r := decode[plan.Report](s, exitNo, "plan", "-f", withPort, "--like", "b1"); r.MoreNodes.Count != 0 {
		t.Errorf("the DaemonSet has the port on every copy: %+v", r.MoreNodes)
	}
	if room := decode[capacity.Report](s, exitYes, "capacity", "-f", withPort).Pools[0].Pods[0]; room.Fit != 1 || room.FitByTotals != 1 {
		t.Errorf("a port in use strands nothing: %+v", room)
	}

	// Only the third node is free of pods that repel this one, and its zones are too small.
	s.node("c1", spec{zones: []int{2, 2}}).Labels = map[string]string{hostname: "c1"}
	s.budget("other", 0)
	third := s.text(withRule("web", 1, 4, "priority: 0"))
	if r := decode[plan.Report](s, exitYes, "plan", "-f", third, "--moves"); len(r.Moves) != 1 || r.Moves[0].To != "c1" {
		t.Errorf("moves = %+v", r.Moves)
	}
	var kinds []string
	for _, advice := range decode[explain.Report](s, exitNo, "explain", "-f", third).Pods[0].Advice {
		kinds = append(kinds, advice.Kind)
	}
	s.same([]string{"size", "policy", "move", "wait"}, kinds)
}

func TestPodAffinitySelectsNamespacesByTheirLabels(t *testing.T) {
	s := racks(t, map[string][]*v1.Pod{"a1": {pods.Pinned("db", 1, pods.Label("app", "db"))}}, "a1")
	rule := strings.Replace(near("podAffinity", "db", "rack"), "topologyKey", "namespaceSelector: {matchLabels: {team: data}}, topologyKey", 1)
	file := s.text(withRule("j", 1, 1, rule))
	if r := s.run("plan", "-n", "ml", "-f", file); r.status != exitNo || !strings.Contains(r.err, "the namespaces were not read") {
		t.Errorf("with no namespaces: %+v", r)
	}
	s.objects = append(s.objects, &v1.Namespace{
		TypeMeta: metav1.TypeMeta{Kind: "Namespace"}, ObjectMeta: metav1.ObjectMeta{Name: "default", Labels: map[string]string{"team": "data"}},
	})
	if r := s.run("plan", "-n", "ml", "-f", file); r.status != exitYes || r.err != "" {
		t.Errorf("with them: %+v", r)
	}
	if r := s.run("plan", "-n", "ml", "-f", s.text(withRule("j", 1, 1, near("podAffinity", "db", "rack")))); r.status != exitNo {
		t.Errorf("a term with no namespaces is about the pod's own: %+v", r)
	}
}

func TestTotalsHoldAsManyPodsAsNodeResourcesFitLetsIn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	some := func(most int) v1.ResourceList {
		list := v1.ResourceList{}
		for _, name := range []v1.ResourceName{"cpu", "memory", "ephemeral-storage", pods.GPU} {
			if random.IntN(5) > 0 {
				list[name] = *resource.NewQuantity(int64(random.IntN(most)), resource.DecimalSI)
			}
		}
		return list
	}
	for range 500 {
		node := &v1.Node{Status: v1.NodeStatus{Allocatable: some(40)}}
		node.Status.Allocatable["pods"] = *resource.NewQuantity(int64(1+random.IntN(12)), resource.DecimalSI)
		pod := pods.New("p", pods.Sidecar("s", some(2)), pods.Init("i", some(6)), pods.App("a", some(4)))
		pod.UID, pod.Spec.Overhead = "", some(2)

		info, want := framework.NewNodeInfo(), 0
		for info.SetNode(node); len(noderesources.Fits(pod, info, nil, noderesources.ResourceRequestsOptions{})) == 0; want++ {
			info.AddPod(pod)
		}
		p, n, got := (&placement.Simulator{}).NewPod(pod), placement.NewNode(placement.NodeInfo{Object: node}), 0
		if p.Barred(n).Reason == "" {
			got, _ = p.RoomInTotals(n)
		}
		if got != want {
			t.Fatalf("%v holds %d of %v, and the plugin lets in %d", node.Status.Allocatable, got, p.Requests, want)
		}
	}
}

func TestUnlikeMembersOfAGangAreCheckedTogether(t *testing.T) {
	s := &saved{TB: t}
	s.node("n", spec{zones: []int{8, 4}})
	objects := job("small", 1, 4) + "---\n" + job("large", 1, 8)
	// One after another, the small pod takes the zone that the large one needs.
	s.same([]string{"small 1/1", "large 0/1"}, placed(decode[plan.Report](s, exitNo, "plan", "-f", s.text(objects))))

	gang := strings.ReplaceAll(objects, "schedulerName", "schedulingGroup: {podGroupName: g}, schedulerName")
	r := decode[plan.Report](s, exitYes, "plan", "-f", s.text(gang))
	s.same([]string{"to n, zone 1", "to n, zone 0"}, []string{r.Workloads[0].Placements[0].String(), r.Workloads[1].Placements[0].String()})
	if r.Uncertain != nil || r.Nodes[0].Zones[0].Resources[0].Free+r.Nodes[0].Zones[1].Resources[0].Free != 0 {
		t.Errorf("plan = %+v", r)
	}
}

// The oracle has one workload for each pod, so that the plugin counts the domains afresh.
func TestASpreadIsFollowedFromReplicaToReplica(t *testing.T) {
	n := (&saved{TB: t}).node("n", spec{})
	for seed := range uint64(8) {
		s, random := &saved{TB: t}, rand.New(rand.NewPCG(seed, 0))
		for i := range 12 {
			node, topology := n.DeepCopy(), n.topology.DeepCopy()
			node.Name = fmt.Sprint("n-", i)
			topology.Name, node.Labels = node.Name, map[string]string{hostname: node.Name, "rack": fmt.Sprint(random.IntN(5)), "pool": fmt.Sprint(random.IntN(6) > 0)}
			node.Status.Allocatable["pods"] = *resource.NewQuantity(int64(2+random.IntN(5)), resource.DecimalSI)
			s.objects = append(s.objects, node, topology)
			for k := range random.IntN(3) {
				s.pod(pods.Pinned(fmt.Sprint("old-", i, k), 1, pods.Burstable(), pods.Label("app", "j")), node.Name, 0)
			}
		}
		const wanted = 60
		rule := `nodeSelector: {pool: "true"}, ` + spread("j", []string{"rack", hostname}[seed%2])
		together := decode[plan.Report](s, exitNo, "plan", "-f", s.text(withRule("j", wanted, 1, rule)))
		singly := decode[plan.Report](s, exitNo, "plan", "-f", s.text(strings.Repeat(withRule("j", 1, 1, rule)+"---\n", wanted)))
		if together.Placed != singly.Placed {
			t.Errorf("seed %d: %d replicas are placed, and %d single pods", seed, together.Placed, singly.Placed)
		}
	}
}
