package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/cli/cluster"
	"github.com/numafit/numafit/internal/cli/explain"
	"github.com/numafit/numafit/internal/cli/manifest"
	"github.com/numafit/numafit/internal/fit/score"
)

func newExplain(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain (POD | -f FILE)",
		Short: "Say where a pod would land, or why it cannot",
		Long: `Say where a pod's containers would land on each node, or why they cannot, what
would help, and how many such pods still fit.

The exit status is 0 if the pod fits, 1 if it does not, and 2 on an error.`,
		Example: `  kubectl numa explain trainer-0 -n ml
  kubectl numa explain -f deployment.yaml
  kubectl numa explain -f pod.yaml --from cluster.yaml`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args)+min(len(o.files), 1) != 1 {
				return errors.New("give the name of one pod, or -f FILE")
			}
			return nil
		},
		ValidArgsFunction: o.completePods,
		RunE:              func(cmd *cobra.Command, args []string) error { return o.runExplain(cmd.Context(), args) },
	}
	o.addFilesFlag(cmd, "pods or workloads to explain")
	return cmd
}

func (o *options) runExplain(ctx context.Context, args []string) error {
	workloads, c, err := o.readAll(ctx, cluster.Query{}, nil)
	if err != nil {
		return err
	}
	for _, name := range args {
		pod, err := o.findPod(ctx, c, strings.TrimPrefix(strings.TrimPrefix(name, "pod/"), "pods/"))
		if err != nil {
			return err
		}
		workloads = append(workloads, &manifest.Workload{Kind: "Pod", Templates: []manifest.Template{{Pod: pod}}})
	}
	scorer, err := score.New(chartStrategy, nil)
	if err != nil {
		return err
	}

	r := explain.New(c, workloads, o.schedulerNames, scorer)
	r.Fits = r.Fits && !slices.ContainsFunc(workloads, func(w *manifest.Workload) bool { return !hasTemplates(w) })
	if err := o.print(c, r); err != nil || r.Fits {
		return err
	}
	return errNo
}

// findPod looks in every namespace of saved files, unless one is given.
func (o *options) findPod(ctx context.Context, c *cluster.Cluster, name string) (*v1.Pod, error) {
	namespace, err := o.namespace()
	if err != nil {
		return nil, err
	}
	var found []*v1.Pod
	for _, pod := range c.Pods {
		if pod.Name == name && (namespace == "" || pod.Namespace == namespace) {
			found = append(found, pod)
		}
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return nil, fmt.Errorf("there is a pod %q in %d namespaces; choose one with -n", name, len(found))
	case !c.Live:
		return nil, fmt.Errorf("pod %q not found in %s", strings.TrimPrefix(namespace+"/"+name, "/"), strings.Join(o.from, ", "))
	}

	// The user may have rights in this namespace only.
	client, err := o.client()
	if err != nil {
		return nil, err
	}
	pod, err := client.Core.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("namespace %s: %w", namespace, err)
	}
	return pod, nil
}
