package features

import (
	"context"
	"fmt"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/numafit/numafit/internal/controller/config"
)

// conflictRetries is how often an update reads the node again after a conflict,
// before it fails. Kubelets' status updates make conflicts common, and the pool's
// own retries are rate-limited.
const conflictRetries = 3

type publisher struct {
	config *config.Config
	writer client.Client
	live   client.Reader
}

// publish makes the node have what is wanted. It does not change its argument,
// makes no request if nothing differs, and succeeds if the node has been deleted.
func (p *publisher) publish(ctx context.Context, node *corev1.Node, want *wanted) error {
	changed, err := p.patch(ctx, node, want)
	for try := 0; apierrors.IsConflict(err) && try < conflictRetries; try++ {
		fresh := &corev1.Node{}
		err = p.live.Get(ctx, client.ObjectKeyFromObject(node), fresh)
		if err == nil {
			var more bool
			more, err = p.patch(ctx, fresh, want)
			changed = changed || more
		}
	}
	if changed && !p.config.NoPublish {
		updates.Inc()
	}
	return client.IgnoreNotFound(err)
}

// patch sends up to two patches. Each carries its own tracking annotations, so
// a crash between them leaves nothing that we added untracked.
func (p *publisher) patch(ctx context.Context, node *corev1.Node, want *wanted) (changed bool, err error) {
	edited := node.DeepCopy()
	editMetadataAndTaints(p.config, edited, want)
	if !sameMetadataAndTaints(node, edited) {
		err = p.send(ctx, node, edited, func(patch client.Patch) error { return p.writer.Patch(ctx, edited, patch) })
		if err != nil {
			return false, fmt.Errorf("patching the node: %w", err)
		}
		node, edited, changed = edited, edited.DeepCopy(), true
	}

	editResources(p.config, edited, want)
	if sameCapacity(node, edited) && sameMetadataAndTaints(node, edited) {
		return changed, nil
	}
	err = p.send(ctx, node, edited, func(patch client.Patch) error { return p.writer.Status().Patch(ctx, edited, patch) })
	if err != nil {
		return changed, fmt.Errorf("patching the node's extended resources: %w", err)
	}
	return true, nil
}

// send writes the difference, provided that the node is still as we read it.
// Taints and the tracking annotations are replaced whole, so a patch made from
// a stale node would drop someone's taint or forget a label of ours.
func (p *publisher) send(ctx context.Context, node, edited *corev1.Node, write func(client.Patch) error) error {
	data, err := client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}).Data(edited)
	if err != nil {
		return err
	}
	log := logr.FromContextOrDiscard(ctx)
	if p.config.NoPublish {
		log.Info("Would patch the node", "patch", string(data))
		return nil
	}
	log.V(1).Info("Patching the node", "patch", string(data))
	return write(client.RawPatch(types.MergePatchType, data))
}
