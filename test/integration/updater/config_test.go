package updater

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestAChangedConfigFileIsPublished(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	dropIns := filepath.Join(t.TempDir(), "kubelet.conf.d")
	f.Must(os.Mkdir(dropIns, 0o700))
	p := f.start("-kubelet-config-dir=" + dropIns)
	f.waitPolicy("single-numa-node")

	dropIn := filepath.Join(dropIns, "10-numa.conf")
	const header = "\uFEFF---\r\napiVersion: kubelet.config.k8s.io/v1beta1\r\nkind: KubeletConfiguration\r\n"
	f.write(dropIn, header+"topologyManagerPolicy: restricted # for now\r\n")
	f.waitPolicy("restricted")

	// The running kubelet has not read the mistake, so its pods are still published.
	f.write(dropIn, header+"topologyManagerPolicy: strict\r\n")
	f.WaitLog(p, dropIn+": topologyManagerPolicy is")
	f.waitUnready(p, "kubelet_config")
	f.waitReported(f.run(pods.Pinned("a", 2)))
	f.waitPolicy("restricted")

	f.Must(os.Remove(dropIn))
	f.waitPolicy("single-numa-node")
	f.Must(p.WaitReady(t.Context()))
}

func TestConfigz(t *testing.T) {
	const secret = "do-not-log-me"
	f := setUp(t, harness.Zones(8, 8))
	var token, policy atomic.Value
	token.Store("first")
	policy.Store("best-effort")
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != fmt.Sprint("Bearer ", token.Load()) {
			http.Error(w, secret, http.StatusUnauthorized)
			return
		}
		fmt.Fprintf(w, `{"kubeletconfig": {"cpuManagerPolicy": "static", "topologyManagerPolicy": %q, "staticPodURLHeader": {"Key": [%q]}}}`, policy.Load(), secret)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	tokenFile, caFile := filepath.Join(t.TempDir(), "token"), filepath.Join(t.TempDir(), "ca.crt")
	f.write(tokenFile, "first\n")
	otherCA, _, _ := f.TLSFiles()
	f.write(caFile, f.read(otherCA))

	p := f.launch("-kubelet-config-uri="+server.URL+"/configz", "-api-auth-token-file="+tokenFile, "-kubelet-ca-file="+caFile,
		"-kubelet-config-fallback=", "-v=10")
	f.waitUnready(p, "kubelet_config")
	f.WaitLog(p, "certificate signed by unknown authority")
	f.write(caFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	f.waitPolicy("best-effort")

	// A kubelet's configuration changes only with a restart.
	token.Store("second")
	policy.Store("restricted")
	f.Must(f.node.Restart(t.Context(), f.node.Kubelet.Config()))
	f.WaitLog(p, "401 Unauthorized")
	f.write(tokenFile, "second\n")
	f.waitPolicy("restricted")
	if strings.Contains(p.Log(), secret) {
		t.Error("the log quotes the kubelet's reply")
	}
}

func TestARotatedTokenIsPickedUp(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	dir := t.TempDir()
	config, err := clientcmd.LoadFromFile(f.Kubeconfig)
	f.Must(err)
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{TokenFile: dir + "/token"}
	f.Must(clientcmd.WriteToFile(*config, dir+"/kubeconfig"))

	f.write(dir+"/token", "expired")
	p := f.launch("-kubeconfig=" + dir + "/kubeconfig")
	f.waitUnready(p, "pods")
	writeToken(f, dir)
	f.waitFree("cpu", 8, 8)
}

func writeToken(f fixture, dir string) {
	ctx, meta := f.T.Context(), metav1.ObjectMeta{Name: f.node.Name}
	_, err := f.Client.CoreV1().ServiceAccounts(f.Namespace).Create(ctx, &v1.ServiceAccount{ObjectMeta: meta}, metav1.CreateOptions{})
	f.Must(err)
	_, err = f.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: f.Namespace, Name: meta.Name}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
	}, metav1.CreateOptions{})
	f.Must(err)
	account, err := f.ServiceAccount(ctx, f.Namespace, meta.Name, "")
	f.Must(err)
	f.write(dir+"/token", account.Config.BearerToken)
}
