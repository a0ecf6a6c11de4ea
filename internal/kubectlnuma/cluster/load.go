package cluster

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/kubectlnuma/manifest"
)

// Load reads a cluster from saved files. Of two objects of one name, the later
// counts. Kinds that have no bearing are skipped.
func Load(paths []string, stdin io.Reader) (*Objects, error) {
	objects, err := manifest.Read(paths, stdin)
	if err != nil {
		return nil, err
	}
	o := &Objects{Time: savedAt(paths)}
	seen := map[[3]string]bool{}
	for _, object := range slices.Backward(objects) {
		key := [3]string{object.Kind, object.Namespace, object.Name}
		if seen[key] {
			continue
		}
		seen[key] = true
		if err := o.add(&object); err != nil {
			return nil, err
		}
	}
	slices.Reverse(o.Pods)

	if len(o.Nodes)+len(o.Topologies) == 0 {
		return nil, fmt.Errorf("%s: no Node or NodeResourceTopology; save them with: kubectl get noderesourcetopologies,nodes,pods -A -o yaml",
			strings.Join(paths, ", "))
	}
	if len(o.Nodes) == 0 {
		o.Notes = append(o.Notes, "the files have no nodes, so "+withoutNodes)
	}
	if len(o.Pods) == 0 {
		o.Notes = append(o.Notes, "the files have no pods, so "+withoutPods)
	}
	return o, nil
}

func (o *Objects) add(object *manifest.Object) error {
	if !slices.Contains([]string{"Node", "NodeResourceTopology", "Pod", "Event"}, object.Kind) {
		return nil
	}
	if object.Name == "" {
		return object.Errorf("the %s has no name", object.Kind)
	}
	switch object.Kind {
	case "Node":
		o.Nodes = append(o.Nodes, &v1.Node{})
		return object.Decode(o.Nodes[len(o.Nodes)-1])
	case "NodeResourceTopology":
		t := Topology{Name: object.Name, Object: &v1alpha2.NodeResourceTopology{}}
		t.Fault = object.Decode(t.Object) // As in the scheduler, it affects only its own node.
		o.Topologies = append(o.Topologies, t)
	case "Pod":
		templates, err := object.Templates()
		if err != nil {
			return err
		}
		pod := templates[0].Pod
		pod.Namespace = cmp.Or(pod.Namespace, metav1.NamespaceDefault)
		pod.UID = cmp.Or(pod.UID, types.UID(pod.Namespace+"/"+pod.Name))
		o.Pods = append(o.Pods, pod)
	case "Event":
		o.Events = append(o.Events, &v1.Event{})
		return object.Decode(o.Events[len(o.Events)-1])
	}
	return nil
}

// savedAt is the moment that the files show, from which ages are measured.
func savedAt(paths []string) time.Time {
	var latest time.Time
	for _, path := range paths {
		info, err := os.Stat(path)
		if path == "-" || err != nil {
			return time.Now()
		}
		if info.ModTime().After(latest) {
			latest = info.ModTime()
		}
	}
	return latest
}
