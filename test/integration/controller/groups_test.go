package controller

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (c *cluster) group(name, rules string) {
	c.T.Helper()
	c.put("NodeFeatureGroup", name, "spec: {featureGroupRules: "+rules+"}")
}

func (c *cluster) waitMembers(group, want string) {
	c.T.Helper()
	c.Eventually(func() error {
		o := object("NodeFeatureGroup", group)
		c.Must(c.api.Get(c.T.Context(), client.ObjectKeyFromObject(o), o))
		nodes, _, err := unstructured.NestedSlice(o.Object, "status", "nodes")
		c.Must(err)
		var names []string
		for _, node := range nodes {
			names = append(names, node.(map[string]any)["name"].(string))
		}
		if got := strings.Join(names, " "); got != want {
			return fmt.Errorf("group %s has the nodes %q, want %q", group, got, want)
		}
		return nil
	})
}

func ofSize(size string) string {
	return fmt.Sprintf(`{name: %s, matchFeatures: [{feature: test.hw, matchExpressions: {size: {op: In, value: [%[1]s]}}}]}`, size)
}

func TestAGroupFollowsFeaturesNodesAndItsOwnRules(t *testing.T) {
	c := newCluster(t)
	c.nodes("b", "a")
	c.feature("a", "a", "{size: small}")
	c.feature("b", "b", "{size: large}")
	c.feature("late", "late", "{size: large}")
	c.group("g", "["+ofSize("large")+"]")
	c.start("-controllers=groups")
	c.waitMembers("g", "b")

	c.nodes("late")
	c.waitMembers("g", "b late")
	c.group("g", "["+ofSize("large")+","+ofSize("small")+"]")
	c.waitMembers("g", "a b late")
	c.feature("b", "b", "{size: medium}")
	c.waitMembers("g", "a late")

	t.Log("a status that someone else wrote is put right")
	c.Must(c.api.Status().Patch(t.Context(), object("NodeFeatureGroup", "g"), client.RawPatch(client.Merge.Type(), []byte(`{"status":{"nodes":[{"name":"x"}]}}`))))
	c.waitMembers("g", "a late")

	c.remove("Node", "late")
	c.waitMembers("g", "a")
	c.remove("NodeFeature", "a")
	c.waitMembers("g", "")
}

func TestGroupsAreIndependent(t *testing.T) {
	c := newCluster(t)
	c.sizedNodes("a")
	const seesVariable = `{name: sees, matchFeatures: [{feature: rule.matched, matchExpressions: {size: {op: Exists}}}]}`
	c.group("faulty", `[{name: broken, matchFeatures: [{feature: test.hw, matchExpressions: {size: {op: Gt, value: ["1"]}}}]}, `+ofSize("small")+`]`)
	c.group("sets", `[{name: sets, vars: {size: x}}]`)
	c.group("blind", `[`+seesVariable+`]`)
	c.group("kube-system/foreign", `[{name: any}]`)

	p := c.start("-controllers=features,groups")
	c.waitMembers("faulty", "a")
	c.waitMembers("sets", "a")
	c.waitEvent("faulty", "RuleFailed", "broken")
	c.waitIdle(p, "node_feature_group_update_requests_total", 3)
	c.waitIdle(p, "node_feature_group_rule_errors_total", 1)
	c.waitMembers("blind", "")
	c.waitMembers("kube-system/foreign", "")
}

func TestAGroupThatVanishesWhileItsUpdateFailsIsDropped(t *testing.T) {
	c := newCluster(t)
	c.nodes("a")
	c.group("doomed", `[{name: any}]`)
	c.group("lasting", `[{name: any}]`)
	c.fail(isWrite)
	p := c.start("-controllers=groups")
	c.waitRequests(2, pathHas("/doomed/status"))

	c.remove("NodeFeatureGroup", "doomed")
	c.proxy.Intercept(nil)
	c.waitMembers("lasting", "a")
	// The vanished group, the other, and the echo of its write.
	c.WaitMetric(p, 3, "controller_runtime_reconcile_total", `result="success"`)
	c.WaitMetric(p, 1, metric+"node_feature_group_updates_total")
}
