package controller

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/numafit/numafit/internal/version"
)

const serviceAccountNamespace = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

// connect returns the way to the API server, and the controller's own namespace.
func connect(kubeconfig string) (api *rest.Config, namespace string, err error) {
	// Outside a pod there is no such file, and the other sources apply.
	file, _ := os.ReadFile(serviceAccountNamespace)
	ofPod, ofEnvironment := strings.TrimSpace(string(file)), os.Getenv("KUBERNETES_NAMESPACE")

	if kubeconfig == "" {
		api, err = rest.InClusterConfig()
		if err != nil {
			return nil, "", fmt.Errorf("no -kubeconfig was given: %w", err)
		}
		namespace = cmp.Or(ofPod, ofEnvironment, "default")
	} else {
		api, namespace, err = readKubeconfig(kubeconfig)
		if err != nil {
			return nil, "", fmt.Errorf("-kubeconfig: %w", err)
		}
		// The pod may be in another cluster than the one that the file names.
		namespace = cmp.Or(ofEnvironment, ofPod, namespace)
	}

	// The workers bound the concurrent requests, and the pool bounds retries.
	// client-go's default of 5 a second would take minutes to label a cluster.
	api.QPS = -1
	api.UserAgent = component + "/" + version.Version
	return api, namespace, nil
}

// readKubeconfig never falls back on another cluster, as client-go's loader does for an empty file.
func readKubeconfig(path string) (*rest.Config, string, error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: path}
	file, err := rules.Load()
	if err != nil {
		return nil, "", err
	}
	loaded := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, rules)
	api, err := loaded.ClientConfig()
	if err != nil {
		return nil, "", err
	}
	namespace, _, err := loaded.Namespace()
	return api, namespace, err
}
