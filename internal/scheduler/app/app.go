// Package app is the command line of numafit's kube-scheduler build.
//
// It calls kube-scheduler's own Setup and Run. Between the two it has the Scheduler in hand,
// which kube-scheduler's ready-made command keeps to itself.
package app

import (
	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	toolscache "k8s.io/client-go/tools/cache"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/component-base/term"
	"k8s.io/component-base/version/verflag"
	"k8s.io/klog/v2"
	stock "k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/numafit/numafit/internal/scheduler/emulation"
	"github.com/numafit/numafit/internal/scheduler/plugin"
	"github.com/numafit/numafit/internal/scheduler/spread"
)

const name = "kube-scheduler"

// NewCommand returns the scheduler's command, with every flag of kube-scheduler.
func NewCommand() *cobra.Command {
	utilruntime.ErrorHandlers = append(utilruntime.ErrorHandlers, nameMissingRights())
	o := options.NewOptions()
	cmd := &cobra.Command{
		Use:               name,
		Long:              "kube-scheduler with numafit's plugin " + plugin.Name + ", which binds a pod only where the kubelet will find room for it in the node's NUMA zones.",
		Args:              cobra.NoArgs,
		PersistentPreRunE: func(*cobra.Command, []string) error { return o.ComponentGlobalsRegistry.Set() },
	}
	follow := emulation.Follow(cmd)
	cmd.RunE = func(*cobra.Command, []string) error { return run(cmd, o, follow) }

	global := o.Flags.FlagSet("global")
	verflag.AddFlags(global)
	globalflag.AddGlobalFlags(global, name, logs.SkipLoggingConfigurationFlags())
	for _, set := range o.Flags.FlagSets {
		cmd.Flags().AddFlagSet(set)
	}
	width, _, _ := term.TerminalSize(cmd.OutOrStdout()) // It is 0 without a terminal.
	cliflag.SetUsageAndHelpFunc(cmd, *o.Flags, width)
	return cmd
}

func run(cmd *cobra.Command, o *options.Options, follow stock.Option) (err error) {
	verflag.PrintAndExitIfRequested()
	if err := logsapi.ValidateAndApply(o.Logs, utilfeature.DefaultFeatureGate); err != nil {
		return err
	}
	cliflag.PrintFlags(cmd.Flags())
	// The informers' metrics carry this name.
	if o.InformerName, err = toolscache.NewInformerName(name); err != nil {
		return err
	}

	ctx, factory := server.SetupSignalContext(), plugin.NewFactory()
	config, scheduler, err := stock.Setup(ctx, o, stock.WithPlugin(plugin.Name, factory.New), stock.WithPlugin(spread.Name, spread.New), follow)
	if err != nil {
		return err
	}
	utilfeature.DefaultMutableFeatureGate.AddMetrics()
	o.ComponentGlobalsRegistry.AddMetrics()

	factory.Shortcut(scheduler, config.ComponentConfig.PercentageOfNodesToScore)
	// Only the leader asks its queue for work, and it does so at once.
	next := scheduler.NextEntity
	scheduler.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		factory.Lead()
		return next(logger)
	}
	return stock.Run(ctx, config, scheduler)
}
