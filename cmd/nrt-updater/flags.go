package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/health"
	"github.com/numafit/numafit/internal/updater/exclude"
	"github.com/numafit/numafit/internal/version"
	"github.com/numafit/numafit/pkg/nrtupdater"
)

const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// host is the process's surroundings.
type host struct {
	// command is the name under which the program was started.
	command string
	root    string
	getenv  func(string) string
}

// find returns the first of the paths that exists, or else the last.
func (h host) find(paths ...string) string {
	for _, path := range paths {
		if _, err := os.Stat(filepath.Join(h.root, path)); err == nil {
			return filepath.Join(h.root, path)
		}
	}
	return filepath.Join(h.root, paths[len(paths)-1])
}

// socket looks for folders, since the socket itself is missing until the kubelet has started.
func (h host) socket() string {
	dir := h.find("/host-var/lib/kubelet/pod-resources", "/host-var/lib/kubelet-podresources", "/host-var/lib/kubelet", "/var/lib/kubelet")
	if filepath.Base(dir) == "kubelet" {
		dir = filepath.Join(dir, "pod-resources")
	}
	return filepath.Join(dir, "kubelet.sock")
}

type flags struct {
	host    host
	options nrtupdater.Options
	ports   []health.Port

	kubeconfig, config, namespace                                         string
	oneshot, noPublish, fingerprint, publishFeatures, serveFiles, version bool
}

// parseFlags reports what is wrong to usage as well as returning it.
func parseFlags(args []string, h host, usage io.Writer) (*flags, error) {
	f := &flags{host: h}
	o := &f.options
	var listen portFlags
	set := flag.NewFlagSet(program, flag.ContinueOnError)
	set.SetOutput(usage)
	klog.InitFlags(set)

	// The /host- paths are where nfd-topology-updater's DaemonSet mounts the host.
	set.StringVar(&o.Sysfs, "sysfs", h.find("/host-sys", "/sys"), "`folder` where the host's sysfs is mounted")
	set.StringVar(&o.PCISysfs, "pci-sysfs", "", "`folder` of the sysfs to read PCI devices from, if not that of -sysfs")
	set.StringVar(&o.KubeletStateDir, "kubelet-state-dir", h.find("/host-var/lib/kubelet", "/var/lib/kubelet"),
		"the kubelet's root `folder`, whose checkpoints are read and watched; empty for none")
	set.StringVar(&o.PodResourcesSocket, "podresources-socket", h.socket(), "`path` of the kubelet's podresources socket")
	set.StringVar(&o.KubeletConfigURI, "kubelet-config-uri", "",
		"`URI` of the kubelet's configuration, as file://PATH or https://HOST:PORT/configz (default https://$NODE_ADDRESS:10250/configz)")
	set.StringVar(&o.KubeletConfigFallback, "kubelet-config-fallback", "",
		"the kubelet's config `file`, read if /configz cannot be used; empty for none (default config.yaml in -kubelet-state-dir)")
	set.StringVar(&o.KubeletConfigDir, "kubelet-config-dir", "", "the kubelet's drop-in `folder` (its --config-dir), merged over its config file")
	set.StringVar(&o.KubeletCAFile, "kubelet-ca-file", "", "`file` with a CA of the kubelet's serving certificate, trusted beside the cluster's CA and the kubelet's own pki/kubelet.crt")
	set.BoolVar(&o.KubeletInsecureTLS, "kubelet-insecure-tls", false, "send the token to whoever answers on the kubelet's port, without checking its certificate")
	set.StringVar(&o.KubeletFilesSocket, "kubelet-files-socket", "", "get the kubelet's files from the process that serves them on the socket at this `path`; empty to read them here")
	set.BoolVar(&f.serveFiles, "serve-kubelet-files", false, "do nothing but serve the kubelet's files on -kubelet-files-socket, to an updater with the same other flags")
	set.BoolVar(&o.ImpersonateNode, "impersonate-node", false, "read the Node and its pods as the user system:node:$NODE_NAME")
	set.StringVar(&o.KubeletTokenFile, "api-auth-token-file", filepath.Join(h.root, serviceAccountDir, "token"), "`file` with the token for the kubelet's /configz")
	set.DurationVar(&o.Interval, "sleep-interval", time.Minute, "time between the scans that back up events; 0 for events only")
	set.DurationVar(&o.Heartbeat, "heartbeat", 0, "rewrite the object at this period even if nothing has changed, as scheduler-plugins' scheduler needs; 0 for never")
	set.StringVar(&f.namespace, "watch-namespace", "*", "count only the pods of this `namespace`, for debugging; * for all")
	set.BoolVar(&f.fingerprint, "pods-fingerprint", true, "publish the fingerprint of the node's pods")
	set.StringVar(&f.config, "config", filepath.Join(h.root, "/etc/kubernetes/node-feature-discovery/nfd-topology-updater.conf"), "config `file` with an excludeList; it may be absent")
	set.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig `file`; empty for the pod's service account")
	set.IntVar(&listen.port, "port", 8080, "port of /healthz, /readyz and /metrics; 0 takes a free one")
	set.IntVar(&listen.metrics, "metrics", 0, "the name of -port up to NFD v0.17; 0 for none")
	set.IntVar(&listen.grpcHealth, "grpc-health", 0, "port of the gRPC health service that NFD v0.16 and v0.17 probe; 0 for none")
	// With tls.enable, NFD's older charts pass these for a connection to nfd-master that no updater makes any more.
	for _, name := range []string{"ca-file", "cert-file", "key-file"} {
		set.String(name, "", "accepted for NFD's older charts, and ignored; the kubelet's CA is -kubelet-ca-file")
	}
	set.BoolVar(&f.oneshot, "oneshot", false, "publish once and exit")
	set.BoolVar(&f.noPublish, "no-publish", false, "print the object as YAML and write nothing; needs no cluster")
	set.BoolVar(&f.publishFeatures, "publish-features", false, "also publish a NodeFeature with the node's lasting NUMA facts")
	set.BoolVar(&f.version, "version", false, "print the version and exit")

	if err := set.Parse(args); err != nil {
		return nil, err
	}
	if set.NArg() > 0 {
		err := fmt.Errorf("unexpected argument %q: %s takes only flags, and a boolean's value needs an = sign", set.Arg(0), program)
		fmt.Fprintln(usage, err)
		return nil, err
	}
	given := map[string]bool{}
	set.Visit(func(option *flag.Flag) { given[option.Name] = true })
	o.NoKubeletConfigFallback = given["kubelet-config-fallback"] && o.KubeletConfigFallback == ""
	o.DevicePluginDir = h.find("/host-var/lib/kubelet/device-plugins", "/var/lib/kubelet/device-plugins")
	f.ports = listen.ports(h.command, given)
	return f, nil
}

// resolve completes the options from the environment and the files that the flags name.
func (f *flags) resolve(output io.Writer) (nrtupdater.Options, error) {
	o := f.options
	o.NoFingerprint = !f.fingerprint
	if f.namespace != "*" {
		o.Namespace = f.namespace
	}
	if f.noPublish {
		o.Output = output
	}
	var nameErr, uriErr, namespaceErr, clusterErr, excludeErr error
	o.NodeName, nameErr = f.nodeName()
	o.KubeletConfigURI, uriErr = f.kubeletConfigURI()
	o.FeatureNamespace, namespaceErr = f.featureNamespace()
	o.Cluster, clusterErr = f.cluster()
	o.Exclude, excludeErr = exclude.Read(f.config, o.NodeName)
	return o, errors.Join(nameErr, uriErr, namespaceErr, clusterErr, excludeErr)
}

func (f *flags) env(name string) string { return strings.TrimSpace(f.host.getenv(name)) }

func (f *flags) nodeName() (string, error) {
	if name := f.env("NODE_NAME"); name != "" {
		return name, nil
	}
	if !f.noPublish {
		return "", errors.New("NODE_NAME is not set")
	}
	name, err := os.Hostname()
	return strings.ToLower(name), err
}

func (f *flags) kubeletConfigURI() (string, error) {
	if f.options.KubeletConfigURI != "" {
		return f.options.KubeletConfigURI, nil
	}
	address := strings.Trim(f.env("NODE_ADDRESS"), "[]")
	if address == "" {
		return "", errors.New("neither NODE_ADDRESS nor -kubelet-config-uri is set, so the kubelet's configuration cannot be found")
	}
	// The % of an IPv6 zone is escaped in a URL.
	return "https://" + net.JoinHostPort(strings.ReplaceAll(address, "%", "%25"), "10250") + "/configz", nil
}

func (f *flags) featureNamespace() (string, error) {
	if !f.publishFeatures {
		return "", nil
	}
	// Outside a pod there is no such file.
	own, _ := os.ReadFile(filepath.Join(f.host.root, serviceAccountDir, "namespace"))
	switch namespace := cmp.Or(strings.TrimSpace(string(own)), f.env("KUBERNETES_NAMESPACE")); {
	case namespace != "":
		return namespace, nil
	case f.noPublish:
		return "default", nil
	}
	return "", errors.New("-publish-features needs a namespace: run in a pod, or set KUBERNETES_NAMESPACE")
}

// cluster returns nil for -no-publish, unless it is given a kubeconfig to read pods with.
func (f *flags) cluster() (config *rest.Config, err error) {
	switch {
	case f.kubeconfig != "":
		config, err = clientcmd.BuildConfigFromFlags("", f.kubeconfig)
		if err != nil {
			err = fmt.Errorf("-kubeconfig %s: %w", f.kubeconfig, err)
		}
	case f.noPublish:
		return nil, nil
	default:
		config, err = rest.InClusterConfig()
		if err != nil {
			err = fmt.Errorf("no -kubeconfig is given: %w", err)
		}
	}
	if err != nil && f.noPublish {
		klog.InfoS("Printing counts only, with no list of pods", "err", err)
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	config.UserAgent = program + "/" + version.Version
	return config, nil
}
