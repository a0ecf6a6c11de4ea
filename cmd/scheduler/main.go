// Command scheduler is kube-scheduler with the NodeResourceTopologyMatch plugin.
package main

import (
	"os"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // the client's metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // kubernetes_build_info
	"k8s.io/kubernetes/cmd/kube-scheduler/app"

	"github.com/numafit/numafit/pkg/noderesourcetopology"
)

func main() {
	plugin := app.WithPlugin(noderesourcetopology.Name, noderesourcetopology.NewFactory())
	os.Exit(cli.Run(app.NewSchedulerCommand(plugin)))
}
