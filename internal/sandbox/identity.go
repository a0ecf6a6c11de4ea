package sandbox

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Identity is one user's access to the API server.
type Identity struct {
	Config *rest.Config
	Client kubernetes.Interface
	// Kubeconfig is the path of a self-contained kubeconfig file.
	Kubeconfig string
}

// User returns a user with a client certificate, and with the rights that RBAC gives to its name and groups.
func (c *Cluster) User(name string, groups ...string) (*Identity, error) {
	return c.userAt(c.host, name, groups)
}

func (c *Cluster) userAt(host, name string, groups []string) (*Identity, error) {
	cert, key, err := c.authority.issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return nil, fmt.Errorf("making a certificate for %s: %w", name, err)
	}
	return c.identity(host, &clientcmdapi.AuthInfo{ClientCertificateData: cert, ClientKeyData: key})
}

// ServiceAccount returns an existing service account with a token of its own. If node is not empty
// the token is bound to that node, and carries its name as the token of a pod there would.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace, name, node string) (*Identity, error) {
	request := &authenticationv1.TokenRequest{}
	if node != "" {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Node", Name: node}
	}
	request, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("requesting a token for %s/%s: %w", namespace, name, err)
	}
	return c.identity(c.host, &clientcmdapi.AuthInfo{Token: request.Status.Token})
}

func (c *Cluster) identity(host string, user *clientcmdapi.AuthInfo) (*Identity, error) {
	const name = "sandbox"
	file := clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: host, CertificateAuthorityData: c.authority.caPEM}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
	id := &Identity{Kubeconfig: c.newPath("kubeconfig")}
	err := clientcmd.WriteToFile(file, id.Kubeconfig)
	if err != nil {
		return nil, err
	}
	if id.Config, err = clientcmd.NewDefaultClientConfig(file, nil).ClientConfig(); err != nil {
		return nil, err
	}
	id.Config.QPS = -1
	id.Config.WarningHandlerWithContext = rest.NoWarnings{}
	id.Client, err = kubernetes.NewForConfig(id.Config)
	return id, err
}
