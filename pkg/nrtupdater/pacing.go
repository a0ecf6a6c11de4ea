package nrtupdater

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/numafit/numafit/internal/updater/podresources"
)

const (
	// All of a kubelet's clients share 100 podresources requests a second, in bursts of 10.
	requestsPerSecond, requestBurst = 25, 5
	// allocatableReuse is how long one reply about allocatable resources may serve a run of scans.
	allocatableReuse = 250 * time.Millisecond
)

// pacedKubelet keeps the updater to its share of podresources. Pods change far more often than what is
// allocatable, so in a quick run of scans most take one request, not two, and can follow each other sooner.
type pacedKubelet struct {
	*podresources.Client
	limiter *rate.Limiter

	allocatable *api.AllocatableResourcesResponse
	readAt      time.Time
	// expired may be set from any goroutine, on a sign that allocatable has changed.
	expired atomic.Bool
	// reused says that the last scan did not read allocatable, so that another has to follow.
	reused bool
}

func newPacedKubelet(client *podresources.Client) *pacedKubelet {
	return &pacedKubelet{Client: client, limiter: rate.NewLimiter(requestsPerSecond, requestBurst)}
}

// awaitTurn waits until a scan may start. It pays for the scan's List.
func (k *pacedKubelet) awaitTurn(ctx context.Context) error { return k.limiter.Wait(ctx) }

func (k *pacedKubelet) GetAllocatableResources(ctx context.Context, request *api.AllocatableResourcesRequest) (*api.AllocatableResourcesResponse, error) {
	if k.reused = !k.expired.Swap(false) && time.Since(k.readAt) < allocatableReuse; k.reused {
		return k.allocatable, nil
	}
	// The next scan waits for this one.
	k.limiter.Reserve()
	reply, err := k.Client.GetAllocatableResources(ctx, request)
	k.allocatable, k.readAt = reply, time.Now()
	return reply, k.expireOn(err)
}

func (k *pacedKubelet) List(ctx context.Context, request *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	reply, err := k.Client.List(ctx, request)
	return reply, k.expireOn(err)
}

// expireOn drops the reply after any error, since the next answer may come from a new kubelet.
func (k *pacedKubelet) expireOn(err error) error {
	if err != nil {
		k.expired.Store(true)
	}
	return err
}
