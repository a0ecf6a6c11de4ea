package kubelet

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"
	_ "unsafe" // for go:linkname

	"github.com/go-logr/logr"
	cadvisor "github.com/google/cadvisor/lib/model"
	v1 "k8s.io/api/core/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/kubelet/cm/containermap"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/devicemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/memorymanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// The managers log every step, and every rejection as an error.
var (
	discard = logr.Discard()
	quiet   = logr.NewContext(context.Background(), discard)
)

// The exported constructor fixes the socket, and with it the checkpoint, under /var/lib/kubelet.
//
//go:linkname newDeviceManager k8s.io/kubernetes/pkg/kubelet/cm/devicemanager.newManagerImpl
func newDeviceManager(logr.Logger, string, []cadvisor.Node, topologymanager.Store) (*devicemanager.ManagerImpl, error)

// managers is one run of the kubelet's process.
type managers struct {
	config   Config
	topology topologymanager.Manager
	devices  *devicemanager.ManagerImpl
	cpu      cpumanager.Manager
	memory   memorymanager.Manager
}

// startManagers loads the checkpoints and wires the managers as the kubelet's container manager does.
func (k *Kubelet) startManagers(c Config) (*managers, error) {
	if gate := features.CPUManagerPolicyAlphaOptions; c.FeatureGates[string(gate)] {
		if err := utilfeature.DefaultMutableFeatureGate.SetFromMap(map[string]bool{string(gate): true}); err != nil {
			return nil, err
		}
	}
	m := &managers{config: c}
	var err error
	m.topology, err = topologymanager.NewManager(discard, k.info.Topology, c.TopologyPolicy, c.TopologyScope, c.TopologyOptions)
	if err != nil {
		return nil, fmt.Errorf("starting the topology manager: %w", err)
	}
	if err := k.startDeviceManager(m); err != nil {
		return nil, fmt.Errorf("starting the device manager: %w", err)
	}
	if err := k.startCPUManager(m); err != nil {
		return nil, fmt.Errorf("starting the CPU manager: %w", err)
	}
	if err := k.startMemoryManager(m); err != nil {
		return nil, fmt.Errorf("starting the memory manager: %w", err)
	}
	m.topology.AddHintProvider(discard, m.devices)
	m.topology.AddHintProvider(discard, m.cpu)
	m.topology.AddHintProvider(discard, observedProvider{m.memory, k})
	return m, nil
}

func (k *Kubelet) startDeviceManager(m *managers) (err error) {
	socket := filepath.Join(k.StateDir(), "device-plugins", "kubelet.sock")
	if m.devices, err = newDeviceManager(discard, socket, k.info.Topology, m.topology); err != nil {
		return err
	}
	known, running := k.startedContainers()
	if err := m.devices.Start(discard, k.Pods, &k.sources, known, running); err != nil {
		return err
	}
	// Plugins connect in process, so the registration server has nothing to do.
	return m.devices.Stop(discard)
}

func (k *Kubelet) startCPUManager(m *managers) (err error) {
	c := m.config
	m.cpu, err = cpumanager.NewManager(discard, c.CPUPolicy, c.CPUOptions, time.Hour, k.info, c.ReservedCPUs, c.reservation(), k.StateDir(), m.topology)
	if err != nil {
		return err
	}
	trap := &loopTrap{sources: &k.sources, sprung: make(chan struct{})}
	trap.armed.Store(c.CPUPolicy == CPUStatic)
	if err := m.cpu.Start(quiet, k.Pods, trap, nil, nil, containermap.NewContainerMap()); err != nil {
		return err
	}
	if c.CPUPolicy == CPUStatic {
		<-trap.sprung
	}
	return nil
}

func (k *Kubelet) startMemoryManager(m *managers) (err error) {
	c := m.config
	m.memory, err = memorymanager.NewManager(discard, c.MemoryPolicy, k.info, c.reservation(), c.memoryReservations(), k.StateDir(), m.topology)
	if err != nil {
		return err
	}
	return m.memory.Start(quiet, k.Pods, &k.sources, nil, nil, containermap.NewContainerMap())
}

// sources tells the managers whether the kubelet knows all of its pods. Until then they release nothing.
type sources struct{ ready atomic.Bool }

func (*sources) AddSource(string) {}
func (s *sources) AllReady() bool { return s.ready.Load() }

// loopTrap ends the static CPU policy's reconcile loop, which has no way to be stopped and would
// keep every kubelet alive for good. The loop begins by calling AllReady, with no lock held, and
// nothing else can call it until the trap has sprung. Kubelet.Reconcile does the loop's job.
type loopTrap struct {
	*sources
	armed  atomic.Bool
	sprung chan struct{}
}

func (t *loopTrap) AllReady() bool {
	if t.armed.CompareAndSwap(true, false) {
		close(t.sprung)
		runtime.Goexit()
	}
	return t.sources.AllReady()
}

// observedProvider wraps the last hint provider, after which a container's allocation is complete.
type observedProvider struct {
	topologymanager.HintProvider
	kubelet *Kubelet
}

func (p observedProvider) Allocate(ctx context.Context, pod *v1.Pod, c *v1.Container, op lifecycle.Operation) error {
	err := p.HintProvider.Allocate(ctx, pod, c, op)
	if hook := p.kubelet.AfterContainer; err == nil && hook != nil {
		hook(pod, c.Name)
	}
	return err
}
