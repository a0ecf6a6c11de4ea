package sandbox

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

var loopback = net.IPv4(127, 0, 0, 1)

// authority is the cluster's certificate authority. Its own key never reaches the disk.
type authority struct {
	ca    *x509.Certificate
	key   *ecdsa.PrivateKey
	caPEM []byte
	pool  *x509.CertPool

	// These are paths. Every server in the sandbox uses the one serving certificate.
	caFile, servingCert, servingKey, tokenKey string
}

func newAuthority(dir string, extraIPs []net.IP) (*authority, error) {
	a := &authority{
		pool:        x509.NewCertPool(),
		caFile:      filepath.Join(dir, "ca.crt"),
		servingCert: filepath.Join(dir, "serving.crt"),
		servingKey:  filepath.Join(dir, "serving.key"),
		tokenKey:    filepath.Join(dir, "service-accounts.key"),
	}
	var err error
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	config := certutil.Config{CommonName: "numafit sandbox", NotBefore: time.Now().Add(-time.Hour)}
	if a.ca, err = certutil.NewSelfSignedCACert(config, a.key); err != nil {
		return nil, err
	}
	a.pool.AddCert(a.ca)
	if a.caPEM, err = certutil.EncodeCertificates(a.ca); err != nil {
		return nil, err
	}
	cert, key, err := a.issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    []string{"localhost"},
		IPAddresses: append([]net.IP{loopback, net.IPv6loopback}, extraIPs...),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	if err != nil {
		return nil, err
	}
	tokenKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	return a, errors.Join(err,
		os.WriteFile(a.caFile, a.caPEM, 0o600), os.WriteFile(a.tokenKey, tokenKey, 0o600),
		os.WriteFile(a.servingCert, cert, 0o600), os.WriteFile(a.servingKey, key, 0o600))
}

// issue returns a certificate and its new key, in PEM.
func (a *authority) issue(template *x509.Certificate) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore, template.NotAfter = a.ca.NotBefore, a.ca.NotAfter
	template.KeyUsage = x509.KeyUsageDigitalSignature
	der, err := x509.CreateCertificate(rand.Reader, template, a.ca, key.Public(), a.key)
	if err != nil {
		return nil, nil, err
	}
	if certPEM, err = certutil.EncodeCertificates(&x509.Certificate{Raw: der}); err != nil {
		return nil, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return certPEM, keyPEM, err
}

// TLSFiles returns the paths of the cluster's CA certificate, and of a serving certificate that it
// signed for loopback, with its key.
func (c *Cluster) TLSFiles() (ca, cert, key string) {
	return c.authority.caFile, c.authority.servingCert, c.authority.servingKey
}
