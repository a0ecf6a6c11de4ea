package kubeletconfig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/textfile"
)

const (
	configzKey     = "kubeletconfig"
	configzTimeout = 10 * time.Second
)

// Configz is a kubelet's /configz endpoint. Every fetch reads the credentials anew, so they may rotate.
type Configz struct {
	URL string
	// CAFile holds the authorities for the kubelet's certificate. If it is empty, nothing is checked.
	CAFile    string
	TokenFile string
	// ClientCertificate, if set, identifies the updater when there is no token file.
	ClientCertificate func() (*tls.Certificate, error)
}

// Fetch returns the running kubelet's settings. It accepts values that it does not know, since a kubelet
// has started with them.
func (c *Configz) Fetch(ctx context.Context) (nrt.Kubelet, error) {
	data, err := c.get(ctx)
	if err != nil {
		return nrt.Kubelet{}, err
	}
	k, err := parseConfigz(data)
	if err != nil {
		return nrt.Kubelet{}, fmt.Errorf("reply of %s: %w", c.URL, err)
	}
	return k, nil
}

func parseConfigz(data []byte) (nrt.Kubelet, error) {
	var reply map[string]any
	// The decoder's own message would quote from the reply.
	if json.Unmarshal(data, &reply) != nil {
		return nrt.Kubelet{}, errors.New("not a JSON object")
	}
	config, ok := reply[configzKey].(map[string]any)
	if !ok {
		return nrt.Kubelet{}, fmt.Errorf("no %q object", configzKey)
	}
	return fields(config).settings()
}

func (c *Configz) get(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, configzTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.URL, nil)
	if err != nil {
		return nil, err
	}
	security, err := c.trust()
	if err != nil {
		return nil, err
	}
	if err := c.identify(request, security); err != nil {
		return nil, err
	}
	// A bare transport follows no redirect and uses no proxy: the token goes to the kubelet alone.
	transport := &http.Transport{TLSClientConfig: security, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("fetching %s: %w", c.URL, err)
	}
	defer response.Body.Close()
	if code := response.StatusCode; code != http.StatusOK {
		return nil, fmt.Errorf("fetching %s: %d %s%s", c.URL, code, http.StatusText(code), c.advice(code))
	}
	data, err := textfile.ReadAll(response.Body)
	if err != nil {
		return nil, fmt.Errorf("reply of %s: %w", c.URL, err)
	}
	return data, nil
}

func (c *Configz) advice(code int) string {
	switch code {
	case http.StatusUnauthorized:
		return " (check the token in " + c.TokenFile + ")"
	case http.StatusForbidden:
		return " (the updater needs the right to get nodes/configz, or nodes/proxy before Kubernetes 1.33)"
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		return " (the kubelet serves it only with enableDebuggingHandlers; use a file:// URI instead)"
	}
	return ""
}

func (c *Configz) trust() (*tls.Config, error) {
	if c.CAFile == "" {
		// Most kubelets sign their own certificate.
		return &tls.Config{InsecureSkipVerify: true}, nil
	}
	pem, err := textfile.Read(c.CAFile)
	if err != nil {
		return nil, fmt.Errorf("reading the kubelet's CA: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(trim(pem))) {
		return nil, fmt.Errorf("%s holds no PEM certificate", c.CAFile)
	}
	return &tls.Config{RootCAs: roots}, nil
}

func (c *Configz) identify(request *http.Request, security *tls.Config) error {
	token, err := textfile.Read(c.TokenFile)
	switch {
	case err == nil:
		request.Header.Set("Authorization", "Bearer "+trim(token))
	case errors.Is(err, fs.ErrNotExist) && c.ClientCertificate != nil:
		security.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.ClientCertificate() }
	case c.TokenFile != "":
		return fmt.Errorf("reading the token for %s: %w", c.URL, err)
	}
	return nil
}

// trim removes what an editor may have put around a credential.
func trim(data []byte) string { return strings.TrimSpace(strings.TrimPrefix(string(data), "\uFEFF")) }
