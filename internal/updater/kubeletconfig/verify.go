package kubeletconfig

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/numafit/numafit/internal/input/textfile"
)

// authorities returns the cluster's CA and those in CAFile.
func (c *Configz) authorities() (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(c.Cluster.CAData)
	for _, path := range []string{c.Cluster.CAFile, c.CAFile} {
		if path == "" {
			continue
		}
		bundle, err := textfile.Read(path)
		if err != nil {
			return nil, fmt.Errorf("reading the kubelet's CA: %w", err)
		}
		if !pool.AppendCertsFromPEM(bundle) {
			return nil, fmt.Errorf("%s holds no PEM certificate", path)
		}
	}
	return pool, nil
}

// verify decides whether the peer that has presented a chain is this node's kubelet.
func (c *Configz) verify(chain []*x509.Certificate, host string, authorities *x509.CertPool) error {
	peer := chain[0]
	// Only the kubelet has the key to its own certificate, so the name and the dates in it do not matter.
	// A kubelet never renews that certificate, and goes on serving it when it has expired after a year.
	own, ownErr := c.OwnCertificate()
	if bytes.Equal(peer.Raw, own) {
		return nil
	}

	options := x509.VerifyOptions{Roots: authorities, Intermediates: x509.NewCertPool()}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := peer.Verify(options)
	// Some kubelets' certificates have the node's name and not its address.
	if err == nil && peer.VerifyHostname(c.NodeName) != nil {
		err = peer.VerifyHostname(host)
	}
	if err != nil {
		return fmt.Errorf("%w: the peer is not verified as this node's kubelet, so it got no token: %w", ErrUnusable, errors.Join(err, ownErr))
	}
	return nil
}
