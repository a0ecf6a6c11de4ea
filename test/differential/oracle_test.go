package differential

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	cadvisor "github.com/google/cadvisor/lib/model"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	memorystate "k8s.io/kubernetes/pkg/kubelet/cm/memorymanager/state"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

// This file drives an oracle: another version's managers, in a process of their
// own. The messages are those of test/oracles/main.go.

var (
	oraclePath    = flag.String("oracle", "", "an oracle that test/oracles/run.sh has built")
	oracleVersion = flag.String("oracle.version", "", "its Kubernetes version, such as 1.33")
)

// answerTimeout ends an oracle whose kubelet has gone into an endless loop.
const answerTimeout = 5 * time.Minute

type oracleRequest struct {
	Boot          *oracleConfig `json:",omitempty"`
	Admit         *v1.Pod       `json:",omitempty"`
	Start, Remove types.UID     `json:",omitempty"`
	Purge         bool          `json:",omitempty"`
	Devices       *deviceReport `json:",omitempty"`
}

type deviceReport struct {
	Resource string
	List     *pluginapi.ListAndWatchResponse
}

type oracleConfig struct {
	kubelet.Config
	Dir            string
	Machine        *cadvisor.MachineInfo
	ReservedCPUIDs []int
	Reserved       v1.ResourceList
	ReservedZones  []kubeletconfig.MemoryReservation
}

type oracleReply struct {
	Error  string
	Result struct {
		kubelet.Result
		Panic       string
		Allocations uint64
	}
	Gates map[string]bool
	State *oracleState
}

type oracleState struct {
	List        *api.ListPodResourcesResponse
	Allocatable *api.AllocatableResourcesResponse
	CPUs        map[types.UID]map[string][]int
	Memory      memorystate.NUMANodeMap
	HeldDevices map[string][]string
}

// oracle is the process, which runs one kubelet after another.
type oracle struct {
	version numa.Version
	process *os.Process
	in      *json.Encoder
	out     *json.Decoder
}

// startOracle skips the test unless the flags name an oracle.
func startOracle(t *testing.T) *oracle {
	t.Helper()
	if *oraclePath == "" {
		t.Skip("test/oracles/run.sh runs this test")
	}
	version, ok := numa.ParseVersion(*oracleVersion)
	if !ok {
		t.Fatalf("-oracle.version is %q, which is no version", *oracleVersion)
	}
	command := exec.CommandContext(t.Context(), *oraclePath)
	command.Stderr = os.Stderr
	in, errIn := command.StdinPipe()
	out, errOut := command.StdoutPipe()
	if err := errors.Join(errIn, errOut, command.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = command.Wait() }) // The end of the test's context has killed it.
	return &oracle{version: version, process: command.Process, in: json.NewEncoder(in), out: json.NewDecoder(out)}
}

func (o *oracle) ask(request oracleRequest) (reply oracleReply, err error) {
	defer time.AfterFunc(answerTimeout, func() { _ = o.process.Kill() }).Stop()
	if err := o.in.Encode(request); err != nil {
		return reply, fmt.Errorf("the oracle has ended: %w", err)
	}
	if err := o.out.Decode(&reply); err != nil {
		return reply, fmt.Errorf("the oracle gave no answer: %w", err)
	}
	if reply.Error != "" {
		return reply, errors.New(reply.Error)
	}
	return reply, nil
}

// boot starts a kubelet in a folder of its own, which the caller must close.
func (o *oracle) boot(t testingT, info *cadvisor.MachineInfo, c kubelet.Config) (*oracleKubelet, error) {
	c.TopologyPolicy, c.TopologyScope = cmp.Or(c.TopologyPolicy, kubelet.PolicyNone), cmp.Or(c.TopologyScope, kubelet.ScopeContainer)
	c.CPUPolicy, c.MemoryPolicy = cmp.Or(c.CPUPolicy, kubelet.PolicyNone), cmp.Or(c.MemoryPolicy, kubelet.MemoryNone)
	if c.MemoryPolicy == kubelet.MemoryStatic && len(c.ReservedMemory) == 0 {
		c.ReservedMemory = map[int]int64{info.Topology[0].Id: kubelet.GiB}
	}
	dir, err := kubelet.TempDir("numafit-oracle-")
	if err != nil {
		return nil, err
	}
	config := &oracleConfig{Config: c, Dir: dir, Machine: info, ReservedCPUIDs: c.ReservedCPUs.List()}
	// Older kubelets know some modelled options only as alpha ones.
	config.FeatureGates = map[string]bool{"CPUManagerPolicyAlphaOptions": true}
	for name, on := range c.FeatureGates {
		config.FeatureGates[name] = on
	}
	var memory resource.Quantity
	for zone, size := range c.ReservedMemory {
		amount := *resource.NewQuantity(size, resource.BinarySI)
		memory.Add(amount)
		config.ReservedZones = append(config.ReservedZones, kubeletconfig.MemoryReservation{NumaNode: int32(zone), Limits: v1.ResourceList{v1.ResourceMemory: amount}})
	}
	cpus := resource.NewQuantity(int64(cmp.Or(c.ReservedCPUs.Size(), c.ReservedCPUCount)), resource.DecimalSI)
	config.Reserved = v1.ResourceList{v1.ResourceCPU: *cpus, v1.ResourceMemory: memory}

	k := &oracleKubelet{oracle: o, t: t, config: c, dir: dir}
	k.last, err = o.ask(oracleRequest{Boot: config})
	if err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return k, nil
}

// newTwin is the starter for the oracle's kubelets.
func (o *oracle) newTwin(t testingT, machine kubelet.Machine, config kubelet.Config) *twin {
	t.Helper()
	k, err := o.boot(t, machine.Info(), config)
	if err != nil {
		t.Fatalf("starting the kubelet: %v", err)
	}
	k.machine = machine
	k.machine.Devices = slices.Clone(machine.Devices)
	reported := map[string]bool{}
	for _, d := range machine.Devices {
		if !reported[d.Resource] {
			k.reportDevices(d.Resource)
		}
		reported[d.Resource] = true
	}
	node, err := NodeOf(k, o.version.String())
	if err != nil {
		t.Fatalf("starting the node: %v", err)
	}
	return twinOf(t, node)
}

// oracleKubelet is a Kubelet in an oracle. Each request returns the whole state, which the getters read.
type oracleKubelet struct {
	oracle  *oracle
	t       testingT
	machine kubelet.Machine // with the devices' present health
	config  kubelet.Config
	dir     string
	pods    []*v1.Pod
	last    oracleReply
}

func (k *oracleKubelet) do(request oracleRequest) {
	var err error
	k.last, err = k.oracle.ask(request)
	if err != nil {
		k.t.Fatal(err)
	}
}

// Admit panics if the oracle's kubelet did, as the linked one would.
func (k *oracleKubelet) Admit(pod *v1.Pod) kubelet.Result {
	k.do(oracleRequest{Admit: pod})
	if k.last.Result.Panic != "" {
		panic("the kubelet panicked: " + k.last.Result.Panic)
	}
	if k.last.Result.Admit {
		k.pods = append(k.pods, pod)
	}
	return k.last.Result.Result
}

func (k *oracleKubelet) Remove(uid types.UID) {
	k.do(oracleRequest{Remove: uid})
	k.pods = slices.DeleteFunc(k.pods, func(p *v1.Pod) bool { return p.UID == uid })
}

func (k *oracleKubelet) SetHealthy(resource, id string, healthy bool) error {
	i := slices.IndexFunc(k.machine.Devices, func(d kubelet.Device) bool { return d.Resource == resource && d.ID == id })
	k.machine.Devices[i].Unhealthy = !healthy
	k.reportDevices(resource)
	return nil
}

func (k *oracleKubelet) reportDevices(resource string) {
	devices := slices.DeleteFunc(slices.Clone(k.machine.Devices), func(d kubelet.Device) bool { return d.Resource != resource })
	k.do(oracleRequest{Devices: &deviceReport{Resource: resource, List: kubelet.Advertise(devices)}})
}

func (k *oracleKubelet) Start(uid types.UID)             { k.do(oracleRequest{Start: uid}) }
func (k *oracleKubelet) Purge()                          { k.do(oracleRequest{Purge: true}) }
func (k *oracleKubelet) Close() error                    { return os.RemoveAll(k.dir) }
func (k *oracleKubelet) Machine() kubelet.Machine        { return k.machine }
func (k *oracleKubelet) Config() kubelet.Config          { return k.config }
func (k *oracleKubelet) StateDir() string                { return k.dir }
func (k *oracleKubelet) Pods() []*v1.Pod                 { return slices.Clone(k.pods) }
func (k *oracleKubelet) Memory() memorystate.NUMANodeMap { return k.last.State.Memory }

// Holdings has only the CPUs.
func (k *oracleKubelet) Holdings(pod *v1.Pod) (holdings []kubelet.Holding) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		holdings = append(holdings, kubelet.Holding{Container: c.Name, CPUs: cpuset.New(k.last.State.CPUs[pod.UID][c.Name]...)})
	}
	return holdings
}

func (k *oracleKubelet) AllocatableCPUs() cpuset.CPUSet {
	var ids []int
	for _, id := range k.last.State.Allocatable.GetCpuIds() {
		ids = append(ids, int(id))
	}
	return cpuset.New(ids...)
}

func (k *oracleKubelet) FreeCPUs() cpuset.CPUSet {
	free := k.AllocatableCPUs()
	for _, pod := range k.pods {
		for _, h := range k.Holdings(pod) {
			free = free.Difference(h.CPUs)
		}
	}
	return free
}

func (k *oracleKubelet) FreeDevices() []kubelet.Device {
	return slices.DeleteFunc(slices.Clone(k.machine.Devices), func(d kubelet.Device) bool {
		return d.Unhealthy || slices.Contains(k.last.State.HeldDevices[d.Resource], d.ID)
	})
}

func (k *oracleKubelet) PodResources() api.PodResourcesListerServer { return oraclePodResources{k: k} }

// oraclePodResources repeats what the oracle's podresources server said after the last request.
type oraclePodResources struct {
	api.UnimplementedPodResourcesListerServer
	k *oracleKubelet
}

func (p oraclePodResources) List(context.Context, *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	return p.k.last.State.List, nil
}

func (p oraclePodResources) GetAllocatableResources(context.Context, *api.AllocatableResourcesRequest) (*api.AllocatableResourcesResponse, error) {
	return p.k.last.State.Allocatable, nil
}
