package kubeletconfig

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/numafit/numafit/internal/input/textfile"
	"github.com/numafit/numafit/internal/nrt"
)

const configzTimeout = 10 * time.Second

// ErrUnusable marks a failure that lasts until someone changes the kubelet's or the updater's set-up.
var ErrUnusable = errors.New("not usable")

// Configz is a kubelet's /configz endpoint. Every fetch reads the credentials anew, so they may rotate.
//
// Any process on the node may listen on the kubelet's port while the kubelet does not. So the token is sent
// only to a peer that has the kubelet's own certificate, or one that an authority has issued for this node.
type Configz struct {
	URL      string
	NodeName string
	// OwnCertificate returns the certificate that the kubelet has made for itself, in DER, or nil.
	OwnCertificate func() ([]byte, error)
	// Cluster has the cluster's CA, and the client certificate, if any, to use when there is no token file.
	Cluster rest.TLSClientConfig
	// CAFile, if set, holds further authorities.
	CAFile string
	// Insecure takes any peer for the kubelet.
	Insecure  bool
	TokenFile string
}

// Fetch returns the running kubelet's settings. It accepts values that it does not know, since a kubelet
// has started with them.
func (c *Configz) Fetch(ctx context.Context) (nrt.Kubelet, error) {
	data, err := c.get(ctx)
	if err != nil {
		return nrt.Kubelet{}, fmt.Errorf("fetching %s: %w", c.URL, err)
	}
	k, err := parseConfigz(data)
	if err != nil {
		return nrt.Kubelet{}, fmt.Errorf("reply of %s: %w", c.URL, err)
	}
	return k, nil
}

func parseConfigz(data []byte) (nrt.Kubelet, error) {
	// The decoder's own message would quote from the reply.
	if !json.Valid(data) {
		return nrt.Kubelet{}, errors.New("not a JSON object")
	}
	var reply struct {
		Config *config `json:"kubeletconfig"`
	}
	if err := decode(data, &reply); err != nil {
		return nrt.Kubelet{}, err
	}
	if reply.Config == nil {
		return nrt.Kubelet{}, errors.New(`no "kubeletconfig" object`)
	}
	return reply.Config.settings()
}

func (c *Configz) get(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, configzTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.URL, nil)
	if err != nil {
		return nil, err
	}
	roundTripper, err := c.roundTripper(request.URL.Hostname())
	if err != nil {
		return nil, err
	}
	response, err := roundTripper.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	advice := ""
	switch response.StatusCode {
	case http.StatusOK:
		return readText(response.Body)
	case http.StatusForbidden:
		return nil, fmt.Errorf("%w: 403 Forbidden (the updater needs the right to get nodes/configz, which kubelets know from 1.33 on)", ErrUnusable)
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		return nil, fmt.Errorf("%w: the kubelet serves it only with enableDebuggingHandlers", ErrUnusable)
	case http.StatusUnauthorized:
		advice = " (check the token in " + c.TokenFile + ")"
	}
	return nil, fmt.Errorf("%d %s%s", response.StatusCode, http.StatusText(response.StatusCode), advice)
}

// roundTripper follows no redirect and uses no proxy, so that the token goes to the kubelet alone.
func (c *Configz) roundTripper(host string) (http.RoundTripper, error) {
	// Go's own check knows one name and no pinned certificate, so verify takes its place.
	config := transport.Config{TLS: transport.TLSConfig{Insecure: true}}
	token, err := textfile.Read(c.TokenFile)
	switch client := c.Cluster; {
	case errors.Is(err, fs.ErrNotExist) && (client.CertFile != "" || len(client.CertData) > 0):
		config.TLS.CertFile, config.TLS.CertData = client.CertFile, client.CertData
		config.TLS.KeyFile, config.TLS.KeyData = client.KeyFile, client.KeyData
	case err != nil && c.TokenFile != "":
		return nil, fmt.Errorf("reading the token: %w", err)
	}
	security, err := transport.TLSConfigFor(&config)
	if err != nil {
		return nil, err
	}
	if !c.Insecure {
		authorities, err := c.authorities()
		if err != nil {
			return nil, err
		}
		security.VerifyConnection = func(state tls.ConnectionState) error { return c.verify(state.PeerCertificates, host, authorities) }
	}
	var roundTripper http.RoundTripper = &http.Transport{TLSClientConfig: security, DisableKeepAlives: true}
	token = bytes.TrimSpace(token)
	if len(token) > 0 {
		roundTripper = transport.NewBearerAuthRoundTripper(string(token), roundTripper)
	}
	return roundTripper, nil
}
