package autoscaling

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/util/retry"

	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/placement"
)

// keepKeys are the annotations that keep a node, with the value "true".
var keepKeys = []string{"cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"}

// say is what other people's annotations ask for a node.
type say int

const (
	nothing say = iota
	mustStay
	mayGo
)

func isOurs(node *v1.Node, key string) bool {
	hold := placement.HoldOf(node)
	return hold != nil && slices.Contains(hold.Set, key) && node.Annotations[key] == "true"
}

func othersSay(node *v1.Node) (s say) {
	for _, key := range keepKeys {
		switch value, set := node.Annotations[key]; {
		case !set || isOurs(node, key):
		case value == "true":
			s = max(s, mustStay)
		default:
			s = mayGo
		}
	}
	return s
}

// annotationChanges returns what holds a node for a reason or, with none, releases it. A nil value removes its key.
func annotationChanges(node *v1.Node, reason placement.HoldReason) map[string]*string {
	changes, hold := map[string]*string{}, placement.Hold{Reason: reason}
	for _, key := range keepKeys {
		switch _, set := node.Annotations[key]; {
		case reason == "" && isOurs(node, key):
			changes[key] = nil
		case reason != "" && !set:
			changes[key], hold.Set = new("true"), append(hold.Set, key)
		case isOurs(node, key):
			hold.Set = append(hold.Set, key)
		}
	}
	record, _ := json.Marshal(hold) // It has only strings.
	switch last, held := node.Annotations[placement.HeldAnnotation]; {
	case reason == "" && held:
		changes[placement.HeldAnnotation] = nil
	case reason != "" && last != string(record):
		changes[placement.HeldAnnotation] = new(string(record))
	}
	return changes
}

// annotate fails with a conflict if the node has changed, since someone may have set one of the keys.
func annotate(ctx context.Context, api corev1client.NodeInterface, node *v1.Node, changes map[string]*string) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = node.ResourceVersion, changes
	data, _ := json.Marshal(patch) // It has only strings.
	if _, err := api.Patch(ctx, node.Name, types.MergePatchType, data, metav1.PatchOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("annotating node %s: %w", node.Name, err)
	}
	return nil
}

// ReleaseAll removes every hold. A node that fails does not stop the others.
func ReleaseAll(ctx context.Context, api corev1client.NodeInterface, cfg *config.Config) error {
	var group errgroup.Group
	group.SetLimit(cfg.NfdAPIParallelism)
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return api.List(ctx, options)
	})
	err := pages.EachListItem(ctx, metav1.ListOptions{Limit: cfg.InformerPageSize}, func(object runtime.Object) error {
		if node, _ := object.(*v1.Node); placement.HoldOf(node) != nil && !cfg.NoPublish {
			group.Go(func() error { return release(ctx, api, node.Name) })
		}
		return nil
	})
	return errors.Join(err, group.Wait())
}

func release(ctx context.Context, api corev1client.NodeInterface, name string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := api.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading node %s: %w", name, err)
		}
		return annotate(ctx, api, node, annotationChanges(node, ""))
	})
}
