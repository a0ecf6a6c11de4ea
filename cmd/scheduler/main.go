// Command scheduler is kube-scheduler with the NodeResourceTopologyMatch plugin. It serves API servers
// from Kubernetes 1.32 on.
package main

import (
	"os"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // the client's metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // kubernetes_build_info
	"k8s.io/kubernetes/cmd/kube-scheduler/app"

	"github.com/numafit/numafit/internal/scheduler/emulation"
	"github.com/numafit/numafit/internal/scheduler/spread"
	"github.com/numafit/numafit/pkg/noderesourcetopology"
)

func main() {
	utilruntime.ErrorHandlers = append(utilruntime.ErrorHandlers, nameMissingRights())
	os.Exit(cli.Run(emulation.NewSchedulerCommand(
		app.WithPlugin(noderesourcetopology.Name, noderesourcetopology.NewFactory()),
		app.WithPlugin(spread.Name, spread.New),
	)))
}
