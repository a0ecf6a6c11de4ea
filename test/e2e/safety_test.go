//go:build e2e

package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/e2e/guest"
)

const configSource = "numafit.io/config-source"

func (c *cluster) shell(script string) string {
	c.T.Helper()
	output, err := c.guest.Shell(c.T.Context(), script)
	c.Must(err)
	return strings.TrimSpace(output)
}

// needsRelease skips a scenario if the kubelet, and so the API server, is older than 1.minor.
func (c *cluster) needsRelease(minor uint) {
	node, err := c.Client.CoreV1().Nodes().Get(c.T.Context(), guest.NodeName, metav1.GetOptions{})
	c.Must(err)
	if !version.MustParse(node.Status.NodeInfo.KubeletVersion).AtLeast(version.MajorMinor(1, minor)) {
		c.T.Skipf("this needs Kubernetes 1.%d", minor)
	}
}

// process returns the folder in the guest's /proc of one of the updater pod's two containers, by how its
// command line begins.
func (c *cluster) process(firstFlag string) string {
	c.T.Helper()
	return "/proc/" + c.shell(`ps -o pid,args | awk '$2 == "nrt-updater" && $3 ~ /^`+firstFlag+`/ { print $1 }' | grep .`)
}

func (c *cluster) updaterProcess() string { return c.process("-config") }

// The guest's kubelet starts as kubeadm's do, with a certificate that it has signed itself.
func tokenGoesOnlyToAVerifiedKubelet(c *cluster) {
	c.needsRelease(33)
	c.waitForAttribute(configSource, "configz")
	// Each step changes the source, so no step can pass on what the one before has published.
	restart := func(source string, settings ...string) {
		c.Must(c.guest.StopKubelet(c.T.Context()))
		c.Must(c.guest.StartKubelet(c.T.Context(), settings...))
		c.waitForAttribute(configSource, source)
	}

	c.T.Log("something else takes the kubelet's port, with a self-signed certificate for the same name")
	var handshakes, requests atomic.Int64
	chain, key, err := cert.GenerateSelfSignedCertKey(guest.NodeName, nil, nil)
	c.Must(err)
	pair, err := tls.X509KeyPair(chain, key)
	c.Must(err)
	stranger := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	stranger.Config.ErrorLog = log.New(io.Discard, "", 0)
	stranger.TLS = &tls.Config{
		Certificates:       []tls.Certificate{pair},
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { handshakes.Add(1); return nil, nil },
	}
	stranger.StartTLS()
	defer stranger.Close()
	c.Must(c.guest.StopKubelet(c.T.Context()))
	forwarder := c.shell(fmt.Sprintf("agent -listen %s:10250 -forward %s:%d >/dev/null 2>&1 & echo $!",
		guest.NodeIP, guest.HostIP, stranger.Listener.Addr().(*net.TCPAddr).Port))
	c.Must(c.guest.StartKubelet(c.T.Context(), "port: 10251"))
	c.waitForAttribute(configSource, "file")
	c.T.Log(c.shell("grep 'in place of /configz.*it got no token' /var/log/pods/" + release + "_*/updater/*"))
	if handshakes.Load() == 0 || requests.Load() > 0 {
		c.T.Errorf("the stranger saw %d handshakes and %d requests, want some and none", handshakes.Load(), requests.Load())
	}
	c.shell("kill " + forwarder)

	c.T.Log("the kubelet has a certificate from the cluster's CA")
	_, chainFile, keyFile := c.TLSFiles()
	for _, path := range []string{chainFile, keyFile} {
		content, err := os.ReadFile(path)
		c.Must(err)
		c.shell(fmt.Sprintf("cat >/etc/kubernetes/serving%s <<END\n%sEND", filepath.Ext(path), content))
	}
	restart("configz", "tlsCertFile: /etc/kubernetes/serving.crt", "tlsPrivateKeyFile: /etc/kubernetes/serving.key")

	c.T.Log("the kubelet serves no /configz")
	restart("file", "enableDebuggingHandlers: false")
	restart("configz")
	c.waitForNode()
}

// ownMounts are the writable mounts that every container gets from the runtime and the kubelet, for itself alone.
var ownMounts = regexp.MustCompile(`^(/proc|/dev|/sys/firmware|/etc/hosts)(/|$)`)

func updaterReachesNoCredential(c *cluster) {
	// These stand for what some distributions keep in the kubelet's folder. The real key is there already.
	c.shell(`cd /var/lib/kubelet; mkdir -p checkpoints; touch config.json bootstrap-kubeconfig checkpoints/checkpoint-app.tar`)
	const names = "-name config.json -o -name '*kubeconfig' -o -name 'checkpoint-*' -o -name kubelet.key -o -name config.yaml -o -name token"
	find := func(process string) string {
		return c.shell(fmt.Sprintf(`cd %s/root; find . -path ./proc -prune -o -path ./sys -prune -o \( %s \) -type f -print`, process, names))
	}
	updater, sidecar := c.updaterProcess(), c.process("-serve-kubelet-files")

	// The sidecar has the folder, which shows that the search finds such files.
	if found := find(sidecar); !strings.Contains(found, "kubelet.key") || strings.Contains(found, "/token") {
		c.T.Errorf("want the kubelet's key and no token in the sidecar, which has:\n%s", found)
	}
	if found := find(updater); strings.Contains(found, "\n") || !strings.Contains(found, "/serviceaccount/") {
		c.T.Errorf("want only its own token in the updater, which has:\n%s", found)
	}

	for line := range strings.Lines(c.shell("cat " + updater + "/mountinfo")) {
		fields := strings.Fields(line)
		if path, options := fields[4], fields[5]; strings.HasPrefix(options, "rw") && !ownMounts.MatchString(path) {
			c.T.Errorf("the updater may write to %s", path)
		}
	}

	// Both containers see the pod's TCP sockets. The tenth column is the inode, by which a process names one.
	ports := c.shell(fmt.Sprintf(`awk 'FNR > 1 { print "socket:[" $10 "]" }' %s/net/tcp*`, sidecar))
	hasPort := func(process string) bool {
		open := c.shell("ls -l " + process + "/fd")
		for socket := range strings.FieldsSeq(ports) {
			if strings.Contains(open, socket) {
				return true
			}
		}
		return false
	}
	if !hasPort(updater) || hasPort(sidecar) {
		c.T.Errorf("want TCP sockets in the updater alone; the pod has %s", ports)
	}
}

func tokenReadsOnlyItsOwnNodesPods(c *cluster) {
	c.needsRelease(36)
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = c.shell("cat " + c.updaterProcess() + "/root/var/run/secrets/kubernetes.io/serviceaccount/token")
	list := func(user, selector string) (*v1.PodList, error) {
		config.Impersonate.UserName = user
		return kubernetes.NewForConfigOrDie(config).CoreV1().Pods("").List(c.T.Context(), metav1.ListOptions{FieldSelector: selector})
	}
	const own = "system:node:" + guest.NodeName
	if found, err := list(own, "spec.nodeName="+guest.NodeName); err != nil || len(found.Items) == 0 {
		c.T.Errorf("the token does not read its own node's pods: %v", err)
	}
	for _, user := range []string{"", own, "system:node:other"} {
		for _, selector := range []string{"", "spec.nodeName=other"} {
			if _, err := list(user, selector); !apierrors.IsForbidden(err) {
				c.T.Errorf("as %q with the selector %q: error = %v, want it forbidden", user, selector, err)
			}
		}
	}
}

func imageUnderNFDsChart(c *cluster) {
	c.needsRelease(33)
	module, err := exec.CommandContext(c.T.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/node-feature-discovery").Output()
	c.Must(err)
	repository, tag, _ := strings.Cut(c.list(release, "app.kubernetes.io/component=updater")[0].Spec.Containers[0].Image, ":")

	c.installChart("--set=scheduler.enabled=false", "--set=controller.enabled=false", "--set=updater.enabled=false")
	c.Eventually(func() error {
		if len(c.list(release, "app.kubernetes.io/component=updater")) > 0 {
			return errors.New("numafit's own updater is still there")
		}
		return nil
	})
	c.Must(c.Dynamic.Resource(sandbox.Topologies).Delete(c.T.Context(), guest.NodeName, metav1.DeleteOptions{}))

	c.output("tools/helm", "install", "nfd", strings.TrimSpace(string(module))+"/deployment/helm/node-feature-discovery",
		"--namespace="+release, "--skip-crds", "--set=master.enable=false,worker.enable=false,gc.enable=false,topologyUpdater.enable=true",
		"--set=image.pullPolicy=Never,image.repository="+repository+",image.tag="+tag)
	c.waitForAttribute(configSource, "configz")
	c.run(pods.Pinned("keeper", 2, pods.Init("init", pods.CPU(4))))
	c.waitForCPUs(2, 8)
}
