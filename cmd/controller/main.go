// Command controller turns node features into labels, keeps NodeFeatureGroups
// current, deletes what deleted nodes leave behind, and has a node autoscaler
// add and keep the nodes whose NUMA zones pods need.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/numafit/numafit/internal/controller"
	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/version"
)

func main() {
	flags := flag.NewFlagSet(filepath.Base(os.Args[0]), flag.ExitOnError)
	klog.InitFlags(flags)
	cfg, err := config.Parse(flags, os.Args[1:])
	if err != nil {
		exit(2, err)
	}
	if cfg.Version {
		fmt.Println("controller", version.Version)
		return
	}

	log.SetLogger(klog.Background())
	err = controller.Run(signals.SetupSignalHandler(), klog.Background(), cfg)
	klog.Flush()
	if err != nil {
		exit(1, err)
	}
}

func exit(status int, err error) {
	fmt.Fprintln(os.Stderr, "controller:", err)
	os.Exit(status)
}
