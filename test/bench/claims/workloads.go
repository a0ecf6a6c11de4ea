package main

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

var nic = claims.Driver{Name: "dra.net"}.Publishing("dra.net/numaNode")

// A workload is pods of one or two GPUs.
type workload struct {
	name       string
	cpusPerGPU int
	// burst is the number of pods that leave together, and are replaced together.
	burst int
	// Every so-manyth pod is Burstable. If burstableEvery is 0, all are Guaranteed.
	burstableEvery int
	withNIC        bool
	// attributes are what the GPUs' driver publishes. The default is the standard zone.
	attributes []resourceapi.QualifiedName
}

// With 7 CPUs for each GPU, a zone runs out of both at once.
func workloads() []workload {
	all := []workload{
		{name: "steady", cpusPerGPU: 7, burst: 1},
		{name: "bursts", cpusPerGPU: 7, burst: 12},
		{name: "few-cpus", cpusPerGPU: 2, burst: 1},
		{name: "burstable", cpusPerGPU: 7, burst: 1, burstableEvery: 1},
		{name: "burstable-nic", cpusPerGPU: 7, burst: 1, burstableEvery: 1, withNIC: true},
		{name: "mixed", cpusPerGPU: 7, burst: 1, burstableEvery: 2},
	}
	driver := func(name string, attributes ...resourceapi.QualifiedName) {
		all = append(all,
			workload{name: name, cpusPerGPU: 7, burst: 1, attributes: attributes},
			workload{name: name + "-burstable", cpusPerGPU: 7, burst: 1, burstableEvery: 1, attributes: attributes})
	}
	driver("nvidia-25.8", claims.RootAttribute, "pcieBusID")
	driver("nvidia-0.4", claims.RootAttribute, claims.AddressAttribute)
	driver("intel-gpu", claims.RootAttribute, "pciAddress")
	driver("gaudi", claims.RootAttribute)
	driver("neuron", "resource.aws.com/devicegroup1_id")
	return all
}

// pod returns the workload's pod with a number.
func (w workload) pod(number, gpus int) (member, *v1.Pod) {
	m := member{name: fmt.Sprint("pod-", number), gpus: gpus, devices: gpus, pinned: w.burstableEvery == 0 || number%w.burstableEvery != 0}
	options := []pods.Option{claims.FromTemplate("gpu", templateFor(gpus), "app")}
	if w.withNIC {
		options, m.devices = append(options, claims.FromTemplate("nic", nic.Name, "app")), gpus+1
	}
	if !m.pinned {
		options = append(options, pods.Burstable())
	}
	return m, pods.Pinned(m.name, gpus*w.cpusPerGPU, options...)
}
