package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"math/rand/v2"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// traceJSON has the shapes of a production cluster's pods and nodes. It names its source.
//
//go:embed trace.json
var traceJSON []byte

type amounts struct{ CPUs, MemoryGi, GPUs int }

func (a amounts) less(b amounts) amounts {
	return amounts{a.CPUs - b.CPUs, a.MemoryGi - b.MemoryGi, a.GPUs - b.GPUs}
}

func (a amounts) holds(b amounts) bool {
	return a.CPUs >= b.CPUs && a.MemoryGi >= b.MemoryGi && a.GPUs >= b.GPUs
}

type traceShape struct {
	amounts
	Share float64
	shape *shape
}

type trace struct {
	Lists map[string][]traceShape
	Nodes []struct {
		amounts
		Count, Zones int
	}
}

// readTrace makes each shape a Job's pod.
func readTrace() (t trace, err error) {
	err = json.Unmarshal(traceJSON, &t)
	for _, list := range t.Lists {
		for i, s := range list {
			resources := []v1.ResourceList{pods.CPU(s.CPUs), pods.Memory(fmt.Sprint(s.MemoryGi, "Gi"))}
			if s.GPUs > 0 {
				resources = append(resources, pods.GPUs(s.GPUs))
			}
			list[i].shape = newShape(pods.App("app", resources...), func(p *v1.Pod) { p.Spec.RestartPolicy = v1.RestartPolicyNever })
		}
	}
	return t, err
}

func draw(list []traceShape, random *rand.Rand) *traceShape {
	x := random.Float64()
	for i := range list {
		if x -= list[i].Share; x < 0 {
			return &list[i]
		}
	}
	return &list[0] // The shares are rounded.
}

// addNodes registers the trace's nodes, and returns what each has. They have pod scope, static
// CPUs and no memory manager. With fourZones, those of four or more GPUs have that many.
func (t trace) addNodes(ctx context.Context, c *cluster, policy string, fourZones bool) (map[*node]amounts, error) {
	free := map[*node]amounts{}
	for _, pool := range t.Nodes {
		zones := pool.Zones
		if fourZones && pool.GPUs >= 4 && pool.CPUs%4 == 0 {
			zones = 4
		}
		// Each zone has one more CPU, which is reserved.
		machine := kubelet.Machine{Zones: kubelet.UniformZones(zones, pool.CPUs/zones+1, int64(pool.MemoryGi/zones+1)*kubelet.GiB), ThreadsPerCore: 1}
		var reserved []int
		for z := range zones {
			machine.Devices, reserved = append(machine.Devices, kubelet.Devices(pods.GPU, pool.GPUs/zones, z)...), append(reserved, z*(pool.CPUs/zones+1))
		}
		k, err := newKind(ctx, machine, kubelet.Config{TopologyPolicy: policy, TopologyScope: kubelet.ScopePod, CPUPolicy: kubelet.CPUStatic, ReservedCPUs: cpuset.New(reserved...)})
		if err != nil {
			return nil, err
		}
		k.allocatable[v1.ResourceMemory] = *resource.NewQuantity(int64(pool.MemoryGi)*kubelet.GiB, resource.BinarySI)
		for range pool.Count {
			n := c.addNode(k)
			free[n] = pool.amounts
			if err := c.server.createNode(ctx, sandbox.NodeObject(n.name, nil, n.capacity, n.allocatable)); err != nil {
				return nil, err
			}
			if err := c.publish(ctx, n); err != nil {
				return nil, err
			}
		}
	}
	return free, nil
}
