package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const (
	// These nodes hold about 60 jobs at once.
	smallNodes, smallZonesPerNode, smallZoneCPUs = 18, 2, 8

	jobLife = 1500 * time.Millisecond
)

// shortJobs runs jobs that have a small init container and exit by themselves. An
// exit just before another job's admission can draw that job's init container to
// a zone that cannot hold the rest of it, and no scheduler hears of that in time.
func (b *bench) shortJobs(atOnce int) row {
	name := fmt.Sprintf("Jobs of 2 to 6 CPUs with an init container of 1, which exit after %v, %d at a time", jobLife, atOnce)
	return row{name, func(ctx context.Context) (string, error) {
		var jobs atomic.Int64
		end := time.Now().Add(b.jobsFor)
		group, ctx := errgroup.WithContext(ctx)
		for queue := range uint64(atOnce) {
			random := rand.New(rand.NewPCG(b.seed, queue))
			group.Go(func() error {
				time.Sleep(time.Duration(random.Float64() * float64(jobLife)))
				for ; time.Now().Before(end); jobs.Add(1) {
					if err := b.runJob(ctx, pods.Pinned("job", 2+random.IntN(5), pods.Init("init", pods.CPU(1)))); err != nil {
						return err
					}
				}
				return nil
			})
		}
		err := group.Wait()
		return fmt.Sprintf("%d jobs in %v", jobs.Load(), b.jobsFor), err
	}}
}

func (b *bench) runJob(ctx context.Context, job *v1.Pod) error {
	job, err := b.create(ctx, job)
	if err != nil {
		return err
	}
	admitted, err := b.journal.awaitVerdict(ctx, job)
	if err != nil || admitted.IsZero() {
		return err
	}
	if job, err = b.Client.CoreV1().Pods(job.Namespace).Get(ctx, job.Name, metav1.GetOptions{}); err != nil {
		return err
	}
	time.Sleep(time.Until(admitted.Add(jobLife)))
	return b.nodes[slices.IndexFunc(b.nodes, func(n *sandbox.Node) bool { return n.Name == job.Spec.NodeName })].Complete(job)
}
