package features

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/numafit/numafit/internal/controller/config"
)

func TestPublishingFromAStaleNodeLosesNothing(t *testing.T) {
	live := decodeNode(t, `
labels: {feature.node.kubernetes.io/recent: x}
annotations: {nfd.node.kubernetes.io/feature-labels: recent}
taints: [{key: maintenance, effect: NoSchedule}]`)
	live.Name, live.ResourceVersion = "n1", "2"
	api := fake.NewClientBuilder().WithObjects(live).Build()
	stale := &corev1.Node{}
	stale.Name, stale.ResourceVersion = "n1", "1"

	ours := corev1.Taint{Key: defaultPrefix + "t", Effect: corev1.TaintEffectNoSchedule}
	p := &publisher{config: config.Default(), writer: api, live: api}
	if err := p.publish(t.Context(), stale, &wanted{taints: []corev1.Taint{ours}}); err != nil {
		t.Fatal(err)
	}

	got := &corev1.Node{}
	if err := api.Get(t.Context(), client.ObjectKeyFromObject(live), got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(append(live.Spec.Taints, ours), got.Spec.Taints); diff != "" {
		t.Error(diff)
	}
	if len(got.Labels) > 0 {
		t.Errorf("labels that only the live node tracked were left behind: %v", got.Labels)
	}
}

func TestAVanishedNodeIsNoError(t *testing.T) {
	api := fake.NewClientBuilder().Build()
	node := &corev1.Node{}
	node.Name, node.ResourceVersion = "gone", "1"
	p := &publisher{config: config.Default(), writer: api, live: api}
	if err := p.publish(t.Context(), node, &wanted{labels: map[string]string{goodKey: "x"}}); err != nil {
		t.Error(err)
	}
}
