package cluster

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// Deployments lists the Deployments of all namespaces that have some labels.
func (c *Client) Deployments(ctx context.Context, selector labels.Selector) ([]appsv1.Deployment, error) {
	list := &appsv1.DeploymentList{}
	err := c.Core.RESTClient().Get().AbsPath("/apis/apps/v1/deployments").Param("labelSelector", selector.String()).Do(ctx).Into(list)
	return list.Items, err
}

// Lease reads a lease.
func (c *Client) Lease(ctx context.Context, name types.NamespacedName) (*coordinationv1.Lease, error) {
	lease := &coordinationv1.Lease{}
	err := c.Core.RESTClient().Get().AbsPath("/apis/coordination.k8s.io/v1").
		Namespace(name.Namespace).Resource("leases").Name(name.Name).Do(ctx).Into(lease)
	return lease, err
}
