package updater

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
)

// Options say where an Updater reads and writes. Only KubeletConfigFallback has a default path.
// pkg/nrtupdater exports this type, so its fields are public API.
type Options struct {
	// NodeName is required.
	NodeName string
	// Cluster is the API server. It may be nil if Output is set.
	Cluster *rest.Config
	// ImpersonateNode reads the Node and its pods as the node's own user, who may see no others.
	ImpersonateNode bool
	// Output, if set, receives the objects as YAML, and nothing is written to the cluster.
	Output io.Writer

	// Sysfs is where the host's /sys is mounted. It is required.
	Sysfs string
	// PCISysfs is the sysfs to read PCI devices from. If it is empty, that is Sysfs.
	PCISysfs string
	// PodResourcesSocket is the path of the kubelet's podresources socket. It is required.
	PodResourcesSocket string
	// KubeletStateDir is the kubelet's root folder. If it is empty, no checkpoint is read or watched.
	KubeletStateDir string
	// DevicePluginDir is searched for the device checkpoint when KubeletStateDir has none.
	DevicePluginDir string
	// KubeletFilesSocket, if set, is where ServeKubeletFiles runs with these same options. The updater then
	// opens nothing in the kubelet's folders but the podresources socket, and no config file of the kubelet's.
	KubeletFilesSocket string

	// KubeletConfigURI is the https URL of the kubelet's /configz, or its config file as file://PATH.
	// It is required.
	KubeletConfigURI string
	// KubeletConfigFallback is the kubelet's config file, to be read if /configz cannot be used. If it is
	// empty, that is config.yaml in KubeletStateDir.
	KubeletConfigFallback string
	// NoKubeletConfigFallback reads no file in place of /configz.
	NoKubeletConfigFallback bool
	// KubeletConfigDir is a folder of drop-ins to merge over a config file.
	KubeletConfigDir string
	// KubeletCAFile, if set, holds authorities for the kubelet's certificate. Cluster's CA and the kubelet's
	// own pki/kubelet.crt are trusted too. A peer that none of them vouches for gets no token.
	KubeletCAFile string
	// KubeletInsecureTLS sends the token to whoever answers at KubeletConfigURI.
	KubeletInsecureTLS bool
	// KubeletTokenFile holds the token for /configz. If it does not exist, Cluster's client certificate is used.
	KubeletTokenFile string

	// Namespace, if set, leaves the pods of all other namespaces out of the counts. What they hold then
	// looks free, so it is only for debugging.
	Namespace string
	// Exclude names resources to leave out of the object.
	Exclude []string
	// NoFingerprint leaves out the pod fingerprint.
	NoFingerprint bool
	// FeatureNamespace, if set, is where to keep a NodeFeature with the node's lasting NUMA facts.
	FeatureNamespace string
	// Interval is the period of the scans that back up events. Zero means none.
	Interval time.Duration
	// Heartbeat is the period at which the NRT is rewritten even if nothing has changed. Zero means never.
	Heartbeat time.Duration
}

func (o *Options) validate() error {
	switch {
	case o.NodeName == "":
		return errors.New("no node name")
	case o.Cluster == nil && o.Output == nil:
		return errors.New("neither a cluster nor an output to publish to")
	case o.Sysfs == "":
		return errors.New("no sysfs path")
	case o.PodResourcesSocket == "":
		return errors.New("no podresources socket")
	case o.Interval < 0:
		return fmt.Errorf("the scan interval is negative: %s", o.Interval)
	case o.Heartbeat < 0:
		return fmt.Errorf("the heartbeat is negative: %s", o.Heartbeat)
	}
	if faults := validation.IsDNS1123Subdomain(o.NodeName); len(faults) > 0 {
		return fmt.Errorf("node name %q: %s", o.NodeName, strings.Join(faults, "; "))
	}
	for _, namespace := range []string{o.Namespace, o.FeatureNamespace} {
		if faults := validation.IsDNS1123Label(namespace); namespace != "" && len(faults) > 0 {
			return fmt.Errorf("namespace %q: %s", namespace, strings.Join(faults, "; "))
		}
	}
	if o.FeatureNamespace != "" && len(o.NodeName) > validation.LabelValueMaxLength {
		return fmt.Errorf("a NodeFeature names its node in a label, so the name may have at most %d characters", validation.LabelValueMaxLength)
	}
	return nil
}
