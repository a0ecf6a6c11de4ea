package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const runTimeout = 10 * time.Minute

// tally counts pods by how they stood when their turn came to leave.
type tally struct {
	aligned, split, waiting int
	// cpuPerPod is all the scheduler's time once it was ready, over all pods that came.
	cpuPerPod time.Duration
}

func (t tally) total() int { return t.aligned + t.split + t.waiting }

type member struct {
	name string
	// devices counts the GPUs, and the NIC if it has one.
	gpus, devices int
	pinned        bool
}

// replay runs one stream of pods. The stream does not depend on what the scheduler does, so each alignment gets the same.
func (c *cluster) replay(ctx context.Context, w workload, alignment string) (t tally, err error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	scheduler, err := c.StartScheduler(ctx, sandbox.SchedulerOptions{
		Args: map[string]any{"claims": map[string]any{"alignment": alignment}},
		Edit: func(config map[string]any) {
			config["clientConnection"].(map[string]any)["qps"] = 1000
			if alignment == stock {
				config["profiles"] = []any{map[string]any{"schedulerName": pods.SchedulerName}}
			}
		},
	})
	if err != nil {
		return t, err
	}
	defer scheduler.Kill()
	before, err := scheduler.Usage()
	if err != nil {
		return t, err
	}

	// load is the number of GPUs that pods ask for at any time: 70% of all.
	load := *nodeCount * 2 * gpusPerZone * 70 / 100
	random := rand.New(rand.NewPCG(*seed, 0))
	var present []member
	for created, asked, next := 0, 0, 1; t.total() < *podCount; {
		// 1. New pods make up the load, while those that were deleted are still stopping. The first fill is in bursts too.
		var arrivals []member
		for ; asked+next <= load && len(arrivals) < w.burst; next = 1 + random.IntN(2) {
			m, pod := w.pod(created, next)
			if _, err := c.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{}); err != nil {
				return t, err
			}
			arrivals, created, asked = append(arrivals, m), created+1, asked+m.gpus
		}
		for _, m := range arrivals {
			if _, err := c.decided(ctx, m); err != nil {
				return t, err
			}
		}
		if present = append(present, arrivals...); asked+next <= load {
			continue
		}

		// 2. Pods leave. They are drawn from the older half, so one that was refused has had time to be tried again.
		for range min(w.burst, *podCount-t.total()) {
			i := random.IntN(len(present) / 2)
			if err := c.leave(ctx, present[i], &t); err != nil {
				return t, err
			}
			asked -= present[i].gpus
			present = slices.Delete(present, i, i+1)
		}
	}
	after, err := scheduler.Usage()
	t.cpuPerPod = (after.CPU - before.CPU) / time.Duration(t.total()+len(present))
	return t, errors.Join(err, c.clear(ctx))
}

// decided waits until a pod runs or has been refused.
func (c *cluster) decided(ctx context.Context, m member) (pod *v1.Pod, err error) {
	err = sandbox.Poll(ctx, func(ctx context.Context) (err error) {
		pod, err = c.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, m.name, metav1.GetOptions{})
		if err == nil && pod.Status.Phase == v1.PodPending && sandbox.Unschedulable(pod) == "" {
			return fmt.Errorf("pod %s has neither started nor been refused", m.name)
		}
		return err
	})
	if err == nil && sandbox.Rejected(pod) {
		err = fmt.Errorf("pod %s: %s", m.name, pod.Status.Message)
	}
	return pod, err
}

// leave counts a pod and deletes it.
func (c *cluster) leave(ctx context.Context, m member, t *tally) error {
	pod, err := c.decided(ctx, m)
	if err != nil {
		return err
	}
	if pod.Spec.NodeName == "" {
		t.waiting++
	} else {
		placements, err := c.nodes[pod.Spec.NodeName].Placements(ctx, pod)
		if err != nil {
			return err
		}
		got, zones := placements[0], sets.New(placements[0].CPUZones...)
		for _, device := range got.Devices {
			zones.Insert(device.Zone)
		}
		switch {
		case (len(got.CPUZones) == 1) != m.pinned || len(got.Devices) != m.devices || zones.Has(-1):
			return fmt.Errorf("pod %s asked for %+v, and has %+v", m.name, m, got)
		case zones.Len() > 1:
			t.split++
		default:
			t.aligned++
		}
	}
	return c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{})
}

// clear deletes all pods, and waits until they and their claims are gone.
func (c *cluster) clear(ctx context.Context) error {
	client := c.Client.CoreV1().Pods(metav1.NamespaceDefault)
	if err := client.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
		return err
	}
	return sandbox.Poll(ctx, func(ctx context.Context) error {
		podList, err := client.List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		claimList, err := c.Client.ResourceV1().ResourceClaims(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
		if err == nil && len(podList.Items)+len(claimList.Items) > 0 {
			return errors.New("pods or claims are left")
		}
		return err
	})
}
