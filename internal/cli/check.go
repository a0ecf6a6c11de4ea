package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/numafit/numafit/internal/cli/check"
	"github.com/numafit/numafit/internal/cli/cluster"
)

// secondLookAfter is many times what a working updater takes to publish.
const secondLookAfter = 2 * time.Second

func newCheck(o *options) *cobra.Command {
	var since time.Duration
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Find what is wrong with the installation",
		Long: `Find what is wrong with the installation, and say how to fix it.

The exit status is 0 if nothing is found, 1 if something is, and 2 on an error.`,
		Example: `  kubectl numa check
  kubectl numa check -l '!node-role.kubernetes.io/control-plane'`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return o.runCheck(cmd.Context(), since) },
	}
	cmd.Flags().DurationVar(&since, "since", 24*time.Hour, "How far back to report kubelet rejections.")
	return cmd
}

func (o *options) runCheck(ctx context.Context, since time.Duration) error {
	q := cluster.Query{Events: true}
	c, err := o.read(ctx, q)
	if err != nil {
		return err
	}
	options := check.Options{SchedulerNames: o.schedulerNames, Since: since}
	if c.Live && check.NeedsSecondLook(c) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(secondLookAfter):
		}
		options.Earlier = c
		c, err = o.read(ctx, q)
		if err != nil {
			return err
		}
	}

	var client *cluster.Client
	if c.Live {
		client, err = o.client()
		if err != nil {
			return err
		}
	}
	options.Schedulers = check.FindSchedulers(ctx, c, client)

	r := check.New(c, options)
	if err := o.print(c, r); err != nil || r.OK {
		return err
	}
	return errNo
}
