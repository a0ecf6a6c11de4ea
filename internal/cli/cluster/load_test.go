package cluster

import (
	"bytes"
	"fmt"
	"io"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/nrt/topologywatch"
	"github.com/numafit/numafit/test/largecluster"
)

// A large file takes another way than a small one or a live cluster, and has
// fields passed over that the others drop.
func TestALargeFileGivesWhatALiveClusterWould(t *testing.T) {
	source, err := largecluster.New(t.Context(), 16, 10)
	if err != nil {
		t.Fatal(err)
	}
	var want Objects
	var trim trimmer
	var decoder cache.NRTDecoder
	for i := range source.Nodes {
		node := source.Node(i)
		trim.trimNode(node)
		want.Nodes, want.NRTs = append(want.Nodes, node), append(want.NRTs, decoder.Decode(&topologywatch.Object{NodeResourceTopology: *source.Topology(i)}))
	}
	for i := range source.Nodes * source.PodsPerNode {
		pod := source.Pod(i)
		trim.trimPod(pod)
		want.Pods = append(want.Pods, pod)
	}

	for name, write := range map[string]func(io.Writer) error{"JSON": source.WriteJSON, "YAML": source.WriteYAML} {
		t.Run(name, func(t *testing.T) {
			var text bytes.Buffer
			if err := write(&text); err != nil || text.Len() <= 1<<20 {
				t.Fatalf("wrote %d bytes, error %v", text.Len(), err)
			}
			got, err := Load([]string{"-"}, &text, nil)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff([]any{want.Nodes, want.Pods}, []any{got.Nodes, got.Pods}); diff != "" {
				t.Errorf("nodes and pods (-want +got):\n%.3000s", diff)
			}
			if !slices.EqualFunc(want.NRTs, got.NRTs, sameNRT) {
				t.Error("the NRTs differ")
			}
		})
	}
}

func sameNRT(a, b cache.NRT) bool {
	return a.Node == b.Node && reflect.DeepEqual(a.Snapshot.State, b.Snapshot.State) && reflect.DeepEqual(a.Snapshot.Pods, b.Snapshot.Pods)
}

func TestOnlyEqualMapsAreShared(t *testing.T) {
	var trim trimmer
	shared := func(cpu, memory string) string {
		list := v1.ResourceList{"cpu": resource.MustParse(cpu), "memory": resource.MustParse(memory)}
		trim.amounts.share(&list)
		return fmt.Sprint(reflect.ValueOf(list).Pointer())
	}
	if first := shared("1", "2"); shared("1", "2") != first || shared("2", "1") == first || shared("1", "3") == first {
		t.Error("equal lists must become one map, and others must not")
	}
}
