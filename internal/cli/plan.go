package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cli/cluster"
	"github.com/numafit/numafit/internal/cli/manifest"
	"github.com/numafit/numafit/internal/cli/plan"
	"github.com/numafit/numafit/internal/fit/score"
)

func newPlan(o *options) *cobra.Command {
	var strategy string
	var request plan.Request
	cmd := &cobra.Command{
		Use:   "plan [-f FILE] [--drain NODE] [--add-nodes N --like NODE] [--kubelet NAME=VALUE] [--moves]",
		Short: "Say whether some workloads fit together, and what would make them fit",
		Long: `Place every replica of the workloads in the files, one after another as the
scheduler would. Say how many fit, where, and why the next one does not. The other
flags change the cluster first, and combine. Nothing is created or evicted.

The exit status is 0 if all were checked and fit, 1 if not, and 2 on an error.`,
		Example: `  kubectl numa plan -f jobset.yaml
  kubectl numa plan -f jobset.yaml --moves
  kubectl numa plan --drain gpu-7 --add-nodes 1 --like gpu-7
  kubectl numa plan --kubelet topologyManagerPolicy=restricted,topologyManagerScope=pod`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return o.runPlan(cmd.Context(), request, strategy) },
	}
	o.addFilesFlag(cmd, "the workloads to place")
	flags := cmd.Flags()
	flags.StringSliceVar(&request.Drain, "drain", nil, "Take a node away, and place its pods on the others. May be repeated.")
	flags.IntVar(&request.AddNodes, "add-nodes", 0, "Add this many nodes like the one that --like names.")
	flags.StringVar(&request.Like, "like", "", "The node to copy, with only its DaemonSet and static pods.")
	flags.StringToStringVar((*map[string]string)(&request.Kubelet), "kubelet", nil, "Change settings of every kubelet, by their names in its config file.")
	flags.BoolVar(&request.Moves, "moves", false, "Look for running pods to move, so that the rest fit. With no -f or --drain, make room for the Pending pods.")
	flags.StringVar(&strategy, "strategy", chartStrategy, "The scheduler's scoringStrategy.type.")
	_ = cmd.RegisterFlagCompletionFunc("drain", o.completeNodes) // It fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("like", o.completeNodes)
	return cmd
}

func (o *options) runPlan(ctx context.Context, request plan.Request, strategy string) error {
	switch {
	case len(o.files)+len(request.Drain)+len(request.Kubelet)+request.AddNodes == 0 && !request.Moves:
		return errors.New("give workloads with -f FILE, or a change such as --drain NODE")
	case request.AddNodes < 0 || request.AddNodes > plan.MaxNodes:
		return fmt.Errorf("--add-nodes must be from 0 to %d", plan.MaxNodes)
	case request.AddNodes > 0 && request.Like == "":
		return errors.New("--add-nodes needs --like NODE")
	}
	if err := request.Kubelet.Validate(); err != nil {
		return fmt.Errorf("--kubelet: %w", err)
	}
	request.PodGroups = map[types.NamespacedName]int{}
	var err error
	request.Scorer, err = score.New(strategy, nil)
	if err != nil {
		return fmt.Errorf("--strategy: %w", err)
	}
	var c *cluster.Cluster
	request.Workloads, c, err = o.readAll(ctx, cluster.Query{Budgets: request.Moves}, func(object *manifest.Object) error {
		if object.Kind != "PodGroup" || !object.InGroup(schedulingv1beta1.GroupName) {
			return nil
		}
		var group schedulingv1beta1.PodGroup
		if err := object.Decode(&group); err != nil {
			return err
		}
		minCount := 0
		if gang := group.Spec.SchedulingPolicy.Gang; gang != nil {
			minCount = int(gang.MinCount)
		}
		request.PodGroups[types.NamespacedName{Namespace: object.Namespace, Name: object.Name}] = minCount
		return nil
	})
	if err != nil {
		return err
	}
	if request.Moves && !c.Live && len(c.Budgets) == 0 {
		c.Notes = append(c.Notes, "the files have no PodDisruptionBudgets, so any pod with a controller may be moved")
	}
	r, err := plan.New(c, request)
	if err != nil {
		return err
	}
	if err := o.print(c, r); err != nil || r.Fits {
		return err
	}
	return errNo
}
