package kubeletconfig

import (
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// issue returns a certificate as a kubelet makes one: for one name, and followed by a CA of its own. Its life
// began an hour ago.
func issue(t *testing.T, name string, life time.Duration) tls.Certificate {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: name, MaxAge: life})
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		t.Fatal(err)
	}
	return pair
}

func authoritiesOf(pairs ...tls.Certificate) (bundle []byte) {
	for _, pair := range pairs {
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[1]})...)
	}
	return bundle
}

func TestOnlyThisNodesKubeletGetsTheToken(t *testing.T) {
	const day = 24 * time.Hour
	own, stranger, expired := issue(t, "node", day), issue(t, "node", day), issue(t, "node", time.Minute)
	byAddress, byName, neighbour, byBundle := issue(t, "127.0.0.1", day), issue(t, "node", day), issue(t, "neighbour", day), issue(t, "node", day)
	dir := folder(t, map[string]string{"token": "secret", "bundle": string(authoritiesOf(byBundle))})
	withOwn := tls.Certificate{Certificate: [][]byte{stranger.Certificate[0], own.Certificate[0]}, PrivateKey: stranger.PrivateKey}

	for _, c := range []struct {
		name              string
		peer, own         tls.Certificate
		insecure, trusted bool
	}{
		{name: "the kubelet's own certificate", peer: own, own: own, trusted: true},
		{name: "its own, after it has expired", peer: expired, own: expired, trusted: true},
		{name: "the cluster's CA, for the node's address", peer: byAddress, trusted: true},
		{name: "the cluster's CA, for the node's name", peer: byName, trusted: true},
		{name: "the cluster's CA, with an old certificate of its own left on disk", peer: byAddress, own: own, trusted: true},
		{name: "the given CA", peer: byBundle, trusted: true},
		{name: "anyone, if the check is turned off", peer: stranger, insecure: true, trusted: true},
		{name: "the cluster's CA, for another node", peer: neighbour, own: own},
		{name: "the cluster's CA, expired", peer: expired},
		{name: "another self-signed one with the node's name", peer: stranger, own: own},
		{name: "the same, where the kubelet has none of its own", peer: stranger},
		{name: "the kubelet's own, further down the chain", peer: withOwn, own: own},
	} {
		t.Run(c.name, func(t *testing.T) {
			var gotToken atomic.Bool
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				gotToken.Store(r.Header.Get("Authorization") == "Bearer secret")
				fmt.Fprint(w, `{"kubeletconfig": {}}`)
			}))
			server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{c.peer}}, log.New(io.Discard, "", 0)
			server.StartTLS()
			defer server.Close()
			configz := Configz{
				URL: server.URL, NodeName: "node", Insecure: c.insecure,
				TokenFile: filepath.Join(dir, "token"), CAFile: filepath.Join(dir, "bundle"),
				Cluster: rest.TLSClientConfig{CAData: authoritiesOf(byAddress, byName, neighbour, expired)},
				OwnCertificate: func() ([]byte, error) {
					if c.own.Certificate == nil {
						return nil, nil
					}
					return c.own.Certificate[0], nil
				},
			}
			_, err := configz.Fetch(t.Context())
			if gotToken.Load() != c.trusted || c.trusted && err != nil || !c.trusted && !errors.Is(err, ErrUnusable) {
				t.Errorf("the peer got the token: %t, and the error is %v", gotToken.Load(), err)
			}
		})
	}
}
