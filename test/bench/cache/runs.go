package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const (
	burstSize, bursts = 60, 5
	wakeUps           = 20
	waves             = 3
	preemptions       = 10
	urgentClass       = "urgent"
	// rest refills the scheduler's allowance of API requests, which a burst just before has used up.
	rest = 2 * time.Second
)

func (b *bench) burst(ctx context.Context) (string, error) {
	var sample times
	for range bursts {
		time.Sleep(rest)
		start := time.Now()
		burst, err := b.fill(ctx, burstSize)
		if err != nil {
			return "", err
		}
		var took time.Duration
		for _, pod := range burst {
			admitted, _ := b.journal.verdict(pod)
			took = max(took, admitted.Sub(start))
		}
		sample = append(sample, took)
		if err := b.clear(ctx); err != nil {
			return "", err
		}
	}
	return sample.String(), nil
}

func (b *bench) wakeUp(ctx context.Context) (string, error) {
	occupants, err := b.fill(ctx, slots)
	if err != nil {
		return "", err
	}
	var sample times
	for _, occupant := range occupants[:wakeUps] {
		waiting, err := b.create(ctx, pods.Pinned("waiting", podCPUs))
		if err != nil {
			return "", err
		}
		if err := b.journal.awaitTally(ctx, func(t sandbox.Tally) bool { return t.Unschedulable == 1 }); err != nil {
			return "", err
		}
		start := time.Now()
		if err := b.delete(ctx, occupant); err != nil {
			return "", err
		}
		took, err := b.untilAdmitted(ctx, waiting, start)
		if err != nil {
			return "", err
		}
		sample = append(sample, took)
	}
	return sample.String(), nil
}

func (b *bench) restarts(ctx context.Context) (string, error) {
	for _, updater := range b.updaters {
		updater.Pause()
		defer updater.Resume()
	}
	for wave := 1; wave <= waves; wave++ {
		if wave > 1 {
			if err := b.scheduler.Restart(); err != nil {
				return "", err
			}
		}
		_, err := b.replicas(ctx, burstSize/waves)
		if err != nil {
			return "", err
		}
		err = b.journal.awaitTally(ctx, func(t sandbox.Tally) bool {
			return t.Admitted+t.Rejected+t.Unschedulable == wave*burstSize/waves
		})
		if err != nil {
			return "", err
		}
	}
	// A pod that was refused may yet be woken.
	time.Sleep(rest)
	return fmt.Sprintf("%d of %d slots filled", sandbox.Count(b.journal.pods()).Admitted, slots), nil
}

func (b *bench) preemption(ctx context.Context) (string, error) {
	if _, err := b.fill(ctx, slots); err != nil {
		return "", err
	}
	var sample times
	for range preemptions {
		start := time.Now()
		urgent, err := b.create(ctx, pods.Pinned("urgent", zoneCPUs, pods.PriorityClass(urgentClass)))
		if err != nil {
			return "", err
		}
		took, err := b.untilAdmitted(ctx, urgent, start)
		if err != nil {
			return "", err
		}
		sample = append(sample, took)
	}
	spared := slices.DeleteFunc(b.journal.pods(), func(pod v1.Pod) bool {
		return pod.Spec.PriorityClassName == urgentClass || pod.DeletionTimestamp != nil
	})
	return fmt.Sprintf("%s; %d pods evicted, %d needed", sample, slots-len(spared), preemptions*(zoneCPUs/podCPUs)), nil
}

func (b *bench) createUrgentClass(ctx context.Context) error {
	class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: urgentClass}, Value: 1000}
	_, err := b.Client.SchedulingV1().PriorityClasses().Create(ctx, class, metav1.CreateOptions{})
	return err
}

// create creates a pod under a name that begins with its own.
func (b *bench) create(ctx context.Context, pod *v1.Pod) (*v1.Pod, error) {
	pod.GenerateName, pod.Name = pod.Name+"-", ""
	return b.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
}

func (b *bench) delete(ctx context.Context, pod *v1.Pod) error {
	return b.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{})
}

// replicas creates n pods of podCPUs at once.
func (b *bench) replicas(ctx context.Context, n int) ([]*v1.Pod, error) {
	created, errs := make([]*v1.Pod, n), make([]error, n)
	var creating sync.WaitGroup
	for i := range n {
		creating.Go(func() { created[i], errs[i] = b.create(ctx, pods.Pinned("replica", podCPUs)) })
	}
	creating.Wait()
	return created, errors.Join(errs...)
}

// fill is replicas, and waits until every slot is taken.
func (b *bench) fill(ctx context.Context, n int) ([]*v1.Pod, error) {
	created, err := b.replicas(ctx, n)
	if err != nil {
		return nil, err
	}
	return created, sandbox.Poll(ctx, func(context.Context) error {
		admitted := 0
		for _, pod := range created {
			if at, _ := b.journal.verdict(pod); !at.IsZero() {
				admitted++
			}
		}
		if admitted < slots {
			return fmt.Errorf("%d of %d slots are filled", admitted, slots)
		}
		return nil
	})
}

func (b *bench) untilAdmitted(ctx context.Context, pod *v1.Pod, start time.Time) (time.Duration, error) {
	admitted, err := b.journal.awaitVerdict(ctx, pod)
	if err == nil && admitted.IsZero() {
		err = fmt.Errorf("the kubelet rejected pod %s", pod.Name)
	}
	return admitted.Sub(start), err
}

// clear deletes every pod, and waits until the topologies and the scheduler have caught up.
func (b *bench) clear(ctx context.Context) error {
	// Pending pods go first, or they would take the room of the others.
	for _, selector := range []string{"spec.nodeName=", ""} {
		err := b.Client.CoreV1().Pods(metav1.NamespaceDefault).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: selector})
		if err != nil {
			return err
		}
	}
	if err := b.journal.awaitTally(ctx, func(t sandbox.Tally) bool { return t == sandbox.Tally{} }); err != nil {
		return err
	}
	return sandbox.Poll(ctx, func(ctx context.Context) error {
		metrics, err := b.scheduler.Metrics(ctx)
		if n := metrics.Sum("numafit_unsettled_nodes"); n > 0 {
			return fmt.Errorf("%v nodes are unsettled", n)
		}
		return err
	})
}
