package app

import (
	"context"
	"errors"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
)

// watchFailed is the message with which client-go's informers report an error.
const watchFailed = "Failed to watch"

// nameMissingRights returns an error handler that says, once for each resource, which right an
// informer lacks. kube-scheduler waits for all of its informers and does not say that it is waiting,
// so under the ClusterRole of an older scheduler it seems to run, and binds nothing.
func nameMissingRights() utilruntime.ErrorHandler {
	var named sync.Map
	return func(ctx context.Context, err error, message string, _ ...any) {
		status, ok := errors.AsType[*apierrors.StatusError](err)
		if message != watchFailed || !ok || !apierrors.IsForbidden(status) || status.ErrStatus.Details == nil {
			return
		}
		// In a denial, the details' kind is the resource's name.
		resource := schema.GroupResource{Group: status.ErrStatus.Details.Group, Resource: status.ErrStatus.Details.Kind}
		if _, again := named.LoadOrStore(resource, true); !again {
			klog.FromContext(ctx).Error(nil, "The scheduler cannot work without a right that its account lacks. Add it to the account's ClusterRole",
				"apiGroup", resource.Group, "resource", resource.Resource, "verbs", "list, watch")
		}
	}
}
