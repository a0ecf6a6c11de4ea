package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// The node has two zones of 64 allocatable CPUs. Each pod pins one.
const zoneCPUs = 64

// rig is one node, its updater, and a watch of what that publishes.
type rig struct {
	cluster *sandbox.Cluster
	node    *sandbox.Node
	proxy   *sandbox.Proxy
	// The sidecar reads the kubelet's files for the updater.
	updater, sidecar *sandbox.Process
	updates          watch.Interface
	created          int
	// admitted is when the kubelet last finished allocating to a pod.
	admitted atomic.Pointer[time.Time]
}

func (r *rig) start(ctx context.Context, bin string) (err error) {
	r.cluster, err = sandbox.Start(ctx, sandbox.Options{Bin: bin})
	if err != nil {
		return err
	}
	machine, config := kubelet.Simple(zoneCPUs, zoneCPUs)
	config.MemoryPolicy = kubelet.MemoryStatic
	r.node, err = r.cluster.AddNode(ctx, sandbox.NodeSpec{Name: "node", Machine: machine, Config: config})
	if err != nil {
		return err
	}
	r.node.Kubelet.AfterContainer = func(*v1.Pod, string) { r.admitted.Store(new(time.Now())) }
	r.proxy, err = r.cluster.NewProxy(r.cluster.Identity)
	if err != nil {
		return err
	}
	socket := "-kubelet-files-socket=" + filepath.Join(r.cluster.Dir, "files.sock")
	r.sidecar, err = r.node.RunUpdater(socket, "-serve-kubelet-files")
	if err != nil {
		return err
	}
	// The updater sees the pods arrive, so that its peak memory includes a burst.
	r.updater, err = r.node.StartUpdater(ctx, socket, "-kubeconfig="+r.proxy.Kubeconfig)
	if err != nil {
		return err
	}
	r.updates, err = r.cluster.Dynamic.Resource(sandbox.Topologies).Watch(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for range residents {
		if _, err := r.createPod(ctx); err != nil {
			return err
		}
	}
	return r.await("cpu", 2*zoneCPUs-residents)
}

func (r *rig) close() error {
	if r.cluster == nil {
		return nil
	}
	return r.cluster.Close()
}

func (r *rig) createPod(ctx context.Context) (*v1.Pod, error) {
	r.created++
	pod := pods.Pinned("pod-"+strconv.Itoa(r.created), 1, pods.OnNode(r.node.Name))
	return r.cluster.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
}

// await returns when the watch delivers an object with this much of a resource available in all.
func (r *rig) await(resource string, want int64) error {
	for event := range r.updates.ResultChan() {
		raw, ok := event.Object.(*unstructured.Unstructured)
		if !ok {
			break
		}
		var obj v1alpha2.NodeResourceTopology
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, &obj); err != nil {
			return err
		}
		var total int64
		for _, zone := range obj.Zones {
			for _, info := range zone.Resources {
				if info.Name == resource {
					total += info.Available.Value()
				}
			}
		}
		if total == want {
			return nil
		}
	}
	return fmt.Errorf("%d of %s never became available; the updater's log ends:\n%s", want, resource, r.updater.Tail(10))
}

// podDelays runs one more pod at a time, until it completes by itself.
func (r *rig) podDelays(ctx context.Context, samples int, pause time.Duration) (admissions, ends []time.Duration, err error) {
	const free = 2*zoneCPUs - residents
	for range samples {
		time.Sleep(pause)
		pod, err := r.createPod(ctx)
		if err != nil {
			return nil, nil, err
		}
		if err := r.await("cpu", free-1); err != nil {
			return nil, nil, err
		}
		admissions = append(admissions, time.Since(*r.admitted.Load()))

		if err := r.awaitRunning(ctx, pod); err != nil {
			return nil, nil, err
		}
		time.Sleep(pause)
		start := time.Now()
		if err := r.node.Complete(pod); err != nil {
			return nil, nil, err
		}
		if err := r.await("cpu", free); err != nil {
			return nil, nil, err
		}
		ends = append(ends, time.Since(start))
		if err := r.cluster.ForceDelete(ctx, pod); err != nil {
			return nil, nil, err
		}
	}
	return admissions, ends, nil
}

func (r *rig) awaitRunning(ctx context.Context, pod *v1.Pod) error {
	return sandbox.Poll(ctx, func(ctx context.Context) error {
		current, err := r.cluster.Client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if err == nil && current.Status.Phase != v1.PodRunning {
			return errors.New("the pod is not running")
		}
		return err
	})
}

func (r *rig) pluginDelays(ctx context.Context, samples int) ([]time.Duration, error) {
	var delays []time.Duration
	for i := range samples {
		time.Sleep(gap)
		resource := "example.com/device-" + strconv.Itoa(i)
		start := time.Now()
		if err := r.node.Kubelet.SetDevices(resource, kubelet.DevicesPerZone(resource, 4, 4)); err != nil {
			return nil, err
		}
		if err := r.await(resource, 8); err != nil {
			return nil, err
		}
		delays = append(delays, time.Since(start))
	}
	return delays, ctx.Err()
}

func (r *rig) atRest(ctx context.Context, rest time.Duration) (requests int, cpu time.Duration, err error) {
	time.Sleep(gap)
	r.proxy.Reset()
	before, err := r.cpuTime()
	if err != nil {
		return 0, 0, err
	}
	select {
	case <-ctx.Done():
		return 0, 0, ctx.Err()
	case <-time.After(rest):
	}
	after, err := r.cpuTime()
	return len(r.proxy.Requests()), after - before, err
}

func (r *rig) cpuTime() (time.Duration, error) {
	updater, updaterErr := r.updater.Usage()
	sidecar, sidecarErr := r.sidecar.Usage()
	return updater.CPU + sidecar.CPU, errors.Join(updaterErr, sidecarErr)
}
