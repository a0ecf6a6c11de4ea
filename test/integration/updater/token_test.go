package updater

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/test/integration/harness"
)

// peer is what answers on the kubelet's port. Its /configz says restricted, where the node's config file says
// single-numa-node.
type peer struct {
	flags              []string
	handshakes, tokens atomic.Int64
}

func (f fixture) servePeer(certificate tls.Certificate, status int) *peer {
	p := &peer{}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			p.tokens.Add(1)
		}
		w.WriteHeader(status)
		fmt.Fprint(w, `{"kubeletconfig": {"cpuManagerPolicy": "static", "topologyManagerPolicy": "restricted"}}`)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{
		Certificates:       []tls.Certificate{certificate},
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { p.handshakes.Add(1); return nil, nil },
	}
	server.StartTLS()
	f.T.Cleanup(server.Close)
	token := filepath.Join(f.T.TempDir(), "token")
	f.write(token, "made-up")
	p.flags = []string{"-kubelet-config-uri=" + server.URL + "/configz", "-api-auth-token-file=" + token}
	return p
}

// selfSigned makes a certificate as a kubelet does, and leaves its public part in a folder.
func (f fixture) selfSigned(root string) tls.Certificate {
	chain, key, err := cert.GenerateSelfSignedCertKey(f.node.Name, nil, nil)
	f.Must(err)
	f.Must(cert.WriteCert(filepath.Join(root, "pki", "kubelet.crt"), chain))
	pair, err := tls.X509KeyPair(chain, key)
	f.Must(err)
	return pair
}

func (f fixture) ownCertificate() tls.Certificate { return f.selfSigned(f.node.Kubelet.StateDir()) }

func (f fixture) strangersCertificate() tls.Certificate {
	f.ownCertificate()
	return f.selfSigned(f.T.TempDir())
}

func (f fixture) clusterCertificate() tls.Certificate {
	_, chain, key := f.TLSFiles()
	pair, err := tls.LoadX509KeyPair(chain, key)
	f.Must(err)
	return pair
}

func (f fixture) waitSettings(policy, source string) {
	f.T.Helper()
	f.waitPolicy(policy)
	f.waitFor(func(s *nrt.Snapshot) error {
		if s.ConfigSource != source {
			return fmt.Errorf("the source is %q, want %q", s.ConfigSource, source)
		}
		return nil
	})
}

func TestOneCommandLineServesEveryKubelet(t *testing.T) {
	for _, c := range []struct {
		name        string
		certificate func(fixture) tls.Certificate
		status      int
		getsToken   bool
		// whyFile is the reason in the log why the file is read, or empty if it is not.
		whyFile string
	}{
		{"a self-signed kubelet", fixture.ownCertificate, http.StatusOK, true, ""},
		{"a kubelet with a certificate from the cluster's CA", fixture.clusterCertificate, http.StatusOK, true, ""},
		{"a kubelet before 1.33", fixture.ownCertificate, http.StatusForbidden, true, "403 Forbidden"},
		{"a kubelet without debugging handlers", fixture.ownCertificate, http.StatusNotFound, true, "enableDebuggingHandlers"},
		{"something else on the port", fixture.strangersCertificate, http.StatusOK, false, "it got no token"},
	} {
		for _, name := range []string{"nrt-updater", "nfd-topology-updater"} {
			t.Run(c.name+" as "+name, func(t *testing.T) {
				f := setUp(t, harness.Zones(8, 8))
				peer := f.servePeer(c.certificate(f), c.status)
				command, err := f.node.UpdaterCommand(peer.flags...)
				f.Must(err)
				command.Name = filepath.Join(t.TempDir(), name)
				f.Must(os.Symlink(filepath.Join(f.Bin, "nrt-updater"), command.Name))
				p := f.Run(command)
				f.Must(p.WaitReady(t.Context()))

				if c.whyFile == "" {
					f.waitSettings("restricted", "configz")
				} else {
					f.waitSettings("single-numa-node", "file")
					f.wantLoggedOnce(p, "config.yaml in place of /configz")
					f.wantLoggedOnce(p, c.whyFile)
				}
				if got := peer.tokens.Load() > 0; got != c.getsToken {
					t.Errorf("the peer got the token: %t", got)
				}
			})
		}
	}
}

func TestWithNeitherSourceItNamesWhatHelps(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	peer := f.servePeer(f.strangersCertificate(), http.StatusOK)
	p := f.launch(append(peer.flags, "-kubelet-config-fallback=")...)
	f.waitUnready(p, "kubelet_config")
	f.WaitLog(p, "updater.kubeletConfigFile or updater.kubeletCAConfigMap")
	if peer.tokens.Load() > 0 {
		t.Error("the peer got the token")
	}
	f.Must(p.Stop(t.Context()))

	f.start(append(peer.flags, "-kubelet-insecure-tls")...)
	f.waitSettings("restricted", "configz")
}

func TestNobodyIsAskedForConfigzWhileTheKubeletIsDown(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	peer := f.servePeer(f.ownCertificate(), http.StatusOK)
	p := f.launch(append(peer.flags, "-podresources-socket="+filepath.Join(t.TempDir(), "absent"))...)
	f.waitUnready(p, "podresources")
	f.waitGrowth(p, 2, "numafit_updater_scans_total", `result="error"`)
	if n := peer.handshakes.Load(); n > 0 {
		t.Errorf("the updater connected %d times", n)
	}
}
