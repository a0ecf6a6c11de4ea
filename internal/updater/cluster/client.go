// Package cluster is the updater's side of the API server: a watch of the node's pods, and the objects
// that it keeps up to date.
//
// It builds on plain REST clients. A clientset would bring every API group into a binary that runs on
// every node.
package cluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/connrotation"
)

const requestTimeout = 10 * time.Second

// Client talks to the API server on behalf of one node.
type Client struct {
	node     string
	core     *rest.RESTClient
	metadata metadata.Interface
}

// New returns a client. It makes no request.
func New(config *rest.Config, node string) (*Client, error) {
	config = rest.CopyConfig(config)
	followRotation(config)
	// Scans are paced already.
	config.QPS = -1
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &Client{node: node}
	if c.metadata, err = metadata.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(v1.SchemeGroupVersion, &v1.Pod{}, &v1.PodList{})
	metav1.AddToGroupVersion(scheme, v1.SchemeGroupVersion)
	config.APIPath, config.GroupVersion = "/api", &v1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.ContentType = runtime.ContentTypeJSON
	c.core, err = rest.RESTClientForConfigAndClient(config, httpClient)
	return c, err
}

// followRotation makes the first 401 pick up credentials that have changed on disk. By itself client-go
// takes up to a minute for a token, and five for a certificate.
func followRotation(config *rest.Config) {
	if config.BearerTokenFile != "" {
		config.Wrap(transport.ResettableTokenSourceWrapTransport(transport.NewCachedFileTokenSource(config.BearerTokenFile)))
		config.BearerToken, config.BearerTokenFile = "", ""
	}
	if config.CertFile == "" || config.Transport != nil {
		return
	}
	dial := config.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: requestTimeout, KeepAlive: 30 * time.Second}).DialContext
	}
	dialer := connrotation.NewDialer(dial)
	config.Dial = dialer.DialContext
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return redialer{next, dialer} })
}

// redialer ends all connections after a 401, since a certificate is shown only once on each.
type redialer struct {
	next   http.RoundTripper
	dialer *connrotation.Dialer
}

func (r redialer) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		_ = response.Body.Close() // The status says it all, and the body would break off.
		response.Body = http.NoBody
		r.dialer.CloseAll()
	}
	return response, err
}

// ClientCertificate returns a loader of the certificate in config, or nil if it has none.
func ClientCertificate(config *rest.Config) func() (*tls.Certificate, error) {
	if config == nil || config.CertFile == "" && len(config.CertData) == 0 {
		return nil
	}
	return func() (*tls.Certificate, error) {
		fresh := &rest.Config{TLSClientConfig: config.TLSClientConfig}
		if err := rest.LoadTLSFiles(fresh); err != nil {
			return nil, err
		}
		certificate, err := tls.X509KeyPair(fresh.CertData, fresh.KeyData)
		return &certificate, err
	}
}

func (c *Client) nodeReference(ctx context.Context) ([]metav1.OwnerReference, error) {
	node, err := c.metadata.Resource(v1.SchemeGroupVersion.WithResource("nodes")).Get(ctx, c.node, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading Node %s: %w", c.node, err)
	}
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: c.node, UID: node.UID}}, nil
}
