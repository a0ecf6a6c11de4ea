// Package apiclient is the updater's side of the API server: a watch of the node's pods, and the objects
// that it keeps up to date.
//
// It uses no clientset, which would link every API group into a binary that runs on every node.
package apiclient

import (
	"context"
	"fmt"
	"net/http"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

const (
	requestTimeout = 10 * time.Second
	// component is the updater's name as a field manager and as a source of events.
	component = "numafit-nrt-updater"
)

// Client talks to the API server on behalf of one node.
type Client struct {
	node string
	// reader is for the Node and its pods. It differs from core only in the user that it may impersonate.
	core, reader *rest.RESTClient
	metadata     metadata.Interface
	dynamic      dynamic.Interface
}

// New returns a client. It makes no request.
//
// RBAC cannot limit an account to one node's pods, but the Node authorizer limits a node's own user in that
// way. With impersonateNode the client reads as that user, which from Kubernetes 1.36 an account can be
// allowed to do for the node of its pod alone.
func New(config *rest.Config, node string, impersonateNode bool) (*Client, error) {
	config = rest.CopyConfig(config)
	if config.BearerTokenFile != "" {
		// This reads the token again at the first 401. By default client-go waits for up to a minute.
		config.Wrap(transport.ResettableTokenSourceWrapTransport(transport.NewCachedFileTokenSource(config.BearerTokenFile)))
		config.BearerToken, config.BearerTokenFile = "", ""
	}
	// Scans are paced already.
	config.QPS = -1
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &Client{node: node}
	c.metadata, err = metadata.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	c.dynamic, err = dynamic.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(v1.SchemeGroupVersion, &v1.Pod{}, &v1.PodList{}, &v1.Node{}, &v1.Event{})
	metav1.AddToGroupVersion(scheme, v1.SchemeGroupVersion)
	config.APIPath, config.GroupVersion = "/api", &v1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.ContentType = runtime.ContentTypeJSON
	c.core, err = rest.RESTClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	if impersonateNode {
		asNode := transport.ImpersonationConfig{UserName: "system:node:" + node}
		httpClient = &http.Client{Transport: transport.NewImpersonatingRoundTripper(asNode, httpClient.Transport)}
	}
	c.reader, err = rest.RESTClientForConfigAndClient(config, httpClient)
	return c, err
}

// Node reads the Node.
func (c *Client) Node(ctx context.Context) (*v1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	node := &v1.Node{}
	if err := c.reader.Get().Resource("nodes").Name(c.node).Do(ctx).Into(node); err != nil {
		return nil, fmt.Errorf("reading Node %s: %w", c.node, err)
	}
	return node, nil
}

// WarnNode puts a Warning event on the Node.
func (c *Client) WarnNode(ctx context.Context, reason, message string, at time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return c.core.Post().Namespace(metav1.NamespaceDefault).Resource("events").Body(&v1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: component + "-"},
		// kubectl describe looks for a Node's events under its name in place of its UID.
		InvolvedObject: v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: c.node, UID: types.UID(c.node)},
		Type:           v1.EventTypeWarning,
		Reason:         reason,
		Message:        message,
		Source:         v1.EventSource{Component: component, Host: c.node},
		FirstTimestamp: metav1.NewTime(at),
		LastTimestamp:  metav1.NewTime(at),
		Count:          1,
	}).Do(ctx).Error()
}
