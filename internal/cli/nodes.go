package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/numafit/numafit/internal/cli/cluster"
	"github.com/numafit/numafit/internal/cli/nodes"
)

func newNodes(o *options) *cobra.Command {
	return &cobra.Command{
		Use:     "nodes [NAME...]",
		Aliases: []string{"node"},
		Short:   "Show each node's zones, policies and pinned pods",
		Example: `  kubectl numa nodes
  kubectl numa nodes worker-1 -o json
  kubectl numa nodes --from cluster.yaml`,
		ValidArgsFunction: o.completeNodes,
		RunE:              func(cmd *cobra.Command, names []string) error { return o.runNodes(cmd.Context(), names) },
	}
}

func (o *options) runNodes(ctx context.Context, names []string) error {
	for i := range names {
		names[i] = strings.TrimPrefix(names[i], "node/")
	}
	var q cluster.Query
	if len(names) == 1 {
		q.Node = names[0]
	}
	c, err := o.readZones(ctx, q)
	if err != nil {
		return err
	}
	for _, name := range names {
		if c.NodeInfo(name) == nil {
			return fmt.Errorf("node %q not found", name)
		}
	}
	if len(names) > 0 {
		c.Narrow(func(info *cluster.NodeInfo) bool { return slices.Contains(names, info.Name) })
	}
	return o.print(c, nodes.New(c))
}
