package controller

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	features = "-controllers=features"

	gpuRule = `[{name: gpu, labels: {gpu: "true"}, annotations: {note: hi}, extendedResources: {vendor.example/gpus: "@test.hw.gpus"},
		taints: [{key: F/gpu, effect: NoSchedule}], matchFeatures: [{feature: test.hw, matchExpressions: {gpus: {op: Gt, value: ["0"]}}}]}]`
	// gpuNode is what gpuRule gives a node, apart from the resource itself.
	gpuNode = ` F/gpu=true @N/feature-labels=gpu @F/note=hi @N/feature-annotations=note
		@N/extended-resources=vendor.example/gpus !F/gpu:NoSchedule @N/taints=F/gpu:NoSchedule `
	// labelledByNFD is a node as nfd-master leaves it after gpuRule, with a label of someone else's.
	labelledByNFD = `{metadata: {labels: {F/gpu: "true", F/theirs: x}, annotations: {F/note: hi, N/feature-labels: gpu, N/feature-annotations: note,
		N/extended-resources: vendor.example/gpus, N/taints: "F/gpu:NoSchedule"}},
		spec: {taints: [{key: F/gpu, effect: NoSchedule}]}, status: {capacity: {vendor.example/gpus: "2"}}}`
)

func TestANodeFollowsItsFeatures(t *testing.T) {
	c := newCluster(t)
	const theirs = " F/theirs=x @F/theirs=x cpu:8/8 !maintenance:NoSchedule "
	c.put("Node", "a", `{metadata: {labels: {F/theirs: x}, annotations: {F/theirs: x}},
		spec: {taints: [{key: maintenance, effect: NoSchedule}]}, status: {capacity: {cpu: "8"}}}`)
	c.rules("gpu", gpuRule)
	c.start(features, "-enable-taints")

	c.feature("hw", "a", `{gpus: "2"}`)
	c.waitNode("a", theirs+gpuNode+"vendor.example/gpus:2/2")

	t.Log("a later object overrides the first")
	c.feature("hw-override", "a", `{gpus: "4"}`)
	c.waitNode("a", theirs+gpuNode+"vendor.example/gpus:4/4")

	t.Log("a label that someone removes comes back")
	c.put("Node", "a", `metadata: {labels: {F/gpu: null}}`)
	c.waitNode("a", theirs+gpuNode+"vendor.example/gpus:4/4")

	t.Log("an object moves to a node that joins later")
	c.feature("hw-override", "b", `{gpus: "4"}`)
	c.waitNode("a", theirs+gpuNode+"vendor.example/gpus:2/2")
	c.nodes("b")
	c.waitNode("b", gpuNode+"vendor.example/gpus:4/4")

	t.Log("the feature goes, and then the rule")
	c.remove("NodeFeature", "hw")
	c.waitNode("a", theirs)
	c.remove("NodeFeatureRule", "gpu")
	c.waitNode("b", "")
}

func TestRuleObjectsRunInNameOrder(t *testing.T) {
	c := newCluster(t)
	c.nodes("a")
	c.rules("z-last", `[{name: r, labels: {winner: last}, matchFeatures: [{feature: rule.matched, matchExpressions: {seen: {op: IsTrue}}}]}]`)
	c.rules("a-first", `[{name: r, labels: {winner: first}, vars: {seen: "true"}}]`)
	c.start(features, "-instance=blue")
	c.waitNode("a", "F/winner=last @blue.N/feature-labels=winner")
}

func TestTakingOverFromNFDMasterWritesNothing(t *testing.T) {
	c := newCluster(t)
	c.put("Node", "a", labelledByNFD)
	c.feature("a", "a", `{gpus: "2"}`)
	c.rules("gpu", gpuRule)

	c.waitIdle(c.start(features, "-enable-taints"), evaluations, 1)
	if writes := c.requests(isWrite); len(writes) > 0 {
		t.Errorf("wrote %v", writes)
	}
	c.remove("NodeFeatureRule", "gpu")
	c.waitNode("a", "F/theirs=x")
}

func TestPrune(t *testing.T) {
	c := newCluster(t)
	for _, node := range []string{"a", "b", "c"} {
		c.put("Node", node, labelledByNFD)
	}
	untouched := gpuNode + "F/theirs=x vendor.example/gpus:2/2"

	c.Must(c.run("-prune", "-no-publish").Wait(t.Context()))
	c.Must(c.has("a", untouched))

	t.Log("a node that fails spoils the exit status, and no other node")
	c.fail(pathHas("/nodes/a"))
	p := c.run("-prune", "-informer-page-size=2")
	if err := p.Wait(t.Context()); err == nil || !strings.Contains(p.Log(), "1 of 3 nodes") {
		t.Errorf("ended with %v", err)
	}
	c.Must(c.has("a", untouched))
	c.Must(c.has("c", "F/theirs=x"))

	c.proxy.Intercept(nil)
	c.Must(c.run("-prune").Wait(t.Context()))
	c.Must(c.has("a", "F/theirs=x"))
}

func TestNoPublishOnlyLogs(t *testing.T) {
	c := newCluster(t)
	c.nodes("a")
	c.feature("a", "a", `{gpus: "2"}`)
	c.feature("orphan", "gone", `{}`)
	c.rules("gpu", gpuRule)
	c.group("all", `[{name: any}]`)

	p := c.start("-controllers=gc,features,groups", "-no-publish")
	for _, text := range []string{"Would patch the node", "vendor.example/gpus", "Would update the group", "Would delete"} {
		c.WaitLog(p, text)
	}
	c.Must(p.Stop(t.Context()))
	if writes := c.requests(isWrite); len(writes) > 0 {
		t.Errorf("wrote %v", writes)
	}
}

func TestFaultsAreReportedAndStopNothing(t *testing.T) {
	c := newCluster(t)
	c.nodes("a")
	c.feature("a", "a", `{gpus: "2"}`)
	c.put("NodeFeature", "nameless", `spec: {labels: {stray: x}}`)
	c.rules("mixed", `[
		{name: bad-number, labels: {a: x}, matchFeatures: [{feature: test.hw, matchExpressions: {gpus: {op: Gt, value: [many]}}}]},
		{name: bad-template, labelsTemplate: "{{ oops", matchFeatures: [{feature: no.node}]},
		{name: partly, labels: {good: x, node-role.kubernetes.io/master: x}, extendedResources: {vendor.example/half: "0.5", whole: "1"},
		 taints: [{key: "F/bad key", effect: NoSchedule}]}]`)

	p := c.start(features, "-enable-taints")
	c.waitNode("a", "F/good=x @N/feature-labels=good F/whole:1/1 @N/extended-resources=whole")
	c.waitEvent("mixed", "RuleFailed", "bad-number")
	c.waitEvent("mixed", "RuleFailed", "bad-template")
	c.waitEvent("mixed", "OutputRejected", "node-role.kubernetes.io/master")
	c.waitEvent("nameless", "NodeNameMissing", "node-name")
	for name, want := range map[string]float64{
		"nodefeaturerule_processing_errors_total": 2, "unlabelled_nodefeatures_total": 1, "node_labels_rejected_total": 1,
		"node_extendedresources_rejected_total": 1, "node_taints_rejected_total": 1, "node_updates_total": 1, "build_info": 1,
	} {
		c.WaitMetric(p, want, metric+name)
	}

	c.put("NodeFeature", "nameless-too", `spec: {}`)
	c.waitEvent("nameless-too", "NodeNameMissing", "node-name")
}

func TestRestrictionsFromTheConfigFile(t *testing.T) {
	c := newCluster(t)
	file := filepath.Join(t.TempDir(), "nfd-master.conf")
	c.Must(os.WriteFile(file, []byte(`
denyLabelNs: ["*.example"]
restrictions:
  allowOverwrite: false
  disableExtendedResources: true
  nodeFeatureNamespaceSelector: {matchLabels: {trusted: "true"}}
`), 0o600))
	c.put("Node", "a", `metadata: {labels: {F/kept: theirs}}`)
	c.put("Namespace", "vendor", `metadata: {labels: {trusted: "false"}}`)
	c.put("NodeFeature", "vendor/a", `{metadata: {labels: {N/node-name: a}}, spec: {labels: {vendor: x}}}`)
	c.rules("r", `[{name: r, labels: {kept: ours, denied.example/a: x, extra.example/a: x}, extendedResources: {r: "1"}}]`)
	const without = "F/kept=theirs extra.example/a=x @N/feature-labels=extra.example/a"

	c.start(features, "-config="+file, "-extra-label-ns=extra.example")
	c.waitNode("a", without)
	c.put("Namespace", "vendor", `metadata: {labels: {trusted: "true"}}`)
	c.waitNode("a", without+",vendor F/vendor=x")
	c.put("Namespace", "vendor", `metadata: {labels: {trusted: null}}`)
	c.waitNode("a", without)
}

func TestARandomTemplateDoesNotChaseItsOwnWrite(t *testing.T) {
	c := newCluster(t)
	c.nodes("a")
	c.feature("a", "a", `{}`)
	c.rules("random", `[{name: r, labelsTemplate: "id={{ randAlpha 20 }}", matchFeatures: [{feature: test.hw}]}]`)

	// The second request is for the change that the first one made.
	c.waitIdle(c.start(features), "node_update_requests_total", 2)
	if writes := c.requests(isWrite); len(writes) != 1 || !slices.Contains(c.describe("a"), shorthand.Replace("@N/feature-labels=id")) {
		t.Errorf("wrote %v, and the node has %v", writes, c.describe("a"))
	}
}
