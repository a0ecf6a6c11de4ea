// Command scheduler is kube-scheduler with the NodeResourceTopologyMatch plugin. It serves API servers
// from Kubernetes 1.32 on.
package main

import (
	"os"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // the client's metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // kubernetes_build_info

	"github.com/numafit/numafit/internal/scheduler/app"
)

func main() { os.Exit(cli.Run(app.NewCommand())) }
