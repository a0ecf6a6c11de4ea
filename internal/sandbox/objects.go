package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/util/retry"
)

// Resources for the dynamic client.
var (
	CRDs       = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	Topologies = v1alpha2.SchemeGroupVersion.WithResource("noderesourcetopologies")
)

// ReadObjects returns the objects in a YAML file.
func ReadObjects(path string) ([]*unstructured.Unstructured, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var objects []*unstructured.Unstructured
	for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
		object := &unstructured.Unstructured{}
		switch err := decoder.Decode(&object.Object); {
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, fmt.Errorf("%s: %w", path, err)
		case len(object.Object) > 0:
			objects = append(objects, object)
		}
	}
}

// InstallCRDs creates the CRDs in the Bin folder's crds/ that the cluster lacks, and waits until they are served.
func (c *Cluster) InstallCRDs(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var names []string
	for _, file := range []string{"noderesourcetopologies.yaml", "nodefeatures.yaml"} {
		crds, err := ReadObjects(filepath.Join(c.Bin, "crds", file))
		if err != nil {
			return fmt.Errorf("reading the CRDs, which `make build` provides: %w", err)
		}
		for _, crd := range crds {
			if _, err := c.Dynamic.Resource(CRDs).Create(ctx, crd, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
				return fmt.Errorf("creating the CRD %s: %w", crd.GetName(), err)
			}
			names = append(names, crd.GetName())
		}
	}
	for _, name := range names {
		if err := Poll(ctx, func(ctx context.Context) error { return c.settleCRD(ctx, name) }); err != nil {
			return fmt.Errorf("waiting for the CRD %s: %w", name, err)
		}
	}
	return nil
}

// settleCRD fails until a CRD is served. It also backdates the CRD: in the first five seconds the
// API server holds every create for two, for the sake of peers that the sandbox does not have.
func (c *Cluster) settleCRD(ctx context.Context, name string) error {
	crd, err := c.Dynamic.Resource(CRDs).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	for _, condition := range sections(section(crd.Object, "status"), "conditions") {
		if condition["type"] != "Established" || condition["status"] != "True" {
			continue
		}
		condition["lastTransitionTime"] = time.Now().Add(-time.Minute).UTC().Format(time.RFC3339)
		if _, err := c.Dynamic.Resource(CRDs).UpdateStatus(ctx, crd, metav1.UpdateOptions{}); err != nil {
			return err
		}
		spec := section(crd.Object, "spec")
		path := fmt.Sprintf("/apis/%s/%s", spec["group"], sections(spec, "versions")[0]["name"])
		return c.Client.Discovery().RESTClient().Get().AbsPath(path).Do(ctx).Error()
	}
	return errors.New("it is not established")
}

// Topology reads a node's NodeResourceTopology.
func (c *Cluster) Topology(ctx context.Context, node string) (*v1alpha2.NodeResourceTopology, error) {
	object, err := c.Dynamic.Resource(Topologies).Get(ctx, node, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	topology := &v1alpha2.NodeResourceTopology{}
	return topology, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, topology)
}

// PutTopology creates a NodeResourceTopology, or replaces the one of that name. The object may be
// a renamed copy of another node's.
func (c *Cluster) PutTopology(ctx context.Context, topology *v1alpha2.NodeResourceTopology) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(topology)
	if err != nil {
		return err
	}
	object := &unstructured.Unstructured{Object: content}
	object.SetGroupVersionKind(v1alpha2.SchemeGroupVersion.WithKind("NodeResourceTopology"))
	object.SetUID("")
	object.SetManagedFields(nil)
	client := c.Dynamic.Resource(Topologies)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		old, err := client.Get(ctx, topology.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			object.SetResourceVersion("")
			_, err = client.Create(ctx, object, metav1.CreateOptions{})
		case err == nil:
			object.SetResourceVersion(old.GetResourceVersion())
			_, err = client.Update(ctx, object, metav1.UpdateOptions{})
		}
		return err
	})
}

// ForceDelete removes a pod without waiting for its kubelet. A pod that is gone already is no error.
func (c *Cluster) ForceDelete(ctx context.Context, pod *v1.Pod) error {
	err := c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
	})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
