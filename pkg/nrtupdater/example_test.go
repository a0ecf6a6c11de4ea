package nrtupdater_test

import (
	"context"
	"log"
	"net/http"
	"os"
	"time"

	"k8s.io/client-go/rest"

	"github.com/numafit/numafit/pkg/nrtupdater"
)

// An agent that runs on every node can publish the node's topology beside its own work.
func Example() {
	cluster, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	updater, err := nrtupdater.New(nrtupdater.Options{
		NodeName:           os.Getenv("NODE_NAME"),
		Cluster:            cluster,
		Sysfs:              "/host-sys",
		KubeletStateDir:    "/host-var/lib/kubelet",
		PodResourcesSocket: "/host-var/lib/kubelet/pod-resources/kubelet.sock",
		KubeletConfigURI:   "file:///host-var/lib/kubelet/config.yaml",
		Interval:           time.Minute,
	})
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("/topology/", http.StripPrefix("/topology", updater.Handler()))
	updater.Run(context.Background())
}
