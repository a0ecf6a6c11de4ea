package main

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"slices"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/devicemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/memorymanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// kubelet plays the part of the kubelet that tells the managers about pods and devices.
type kubelet struct {
	topology topologymanager.Manager
	devices  *devicemanager.ManagerImpl
	cpu      cpumanager.Manager
	memory   memorymanager.Manager

	pods    []*v1.Pod
	plugins map[string]bool // those that are connected, by resource
}

type result struct {
	Admit           bool
	Reason, Message string
	// Panic is set if the kubelet panicked. It then has to be booted again.
	Panic string
	// Allocations counts the objects that the admission allocated, as a measure of its work.
	Allocations uint64
}

func (k *kubelet) admit(pod *v1.Pod) (r result) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	defer func() {
		if cause := recover(); cause != nil {
			r.Panic = fmt.Sprint(cause)
		}
		runtime.ReadMemStats(&after)
		r.Allocations = after.Mallocs - before.Mallocs
	}()
	k.pods = append(k.pods, pod)
	attributes := &lifecycle.PodAdmitAttributes{Pod: pod}
	if operation := reflect.ValueOf(attributes).Elem().FieldByName("Operation"); operation.IsValid() {
		operation.SetString(addOperation)
	}
	for _, handler := range append([]lifecycle.PodAdmitHandler{k.topology}, laterHandlers()...) {
		if verdict := get[lifecycle.PodAdmitResult](handler.Admit, attributes); !verdict.Admit {
			k.remove(pod.UID)
			return result{Reason: verdict.Reason, Message: verdict.Message}
		}
	}
	return result{Admit: true}
}

// start starts all of a pod's containers, which frees the memory of its init containers.
func (k *kubelet) start(uid types.UID) {
	pod := k.pods[slices.IndexFunc(k.pods, func(p *v1.Pod) bool { return p.UID == uid })]
	for _, c := range containers(pod) {
		id := string(uid) + "-" + c.Name
		call(k.cpu.AddContainer, pod, &c, id)
		call(k.memory.AddContainer, pod, &c, id)
	}
}

func containers(pod *v1.Pod) []v1.Container {
	return slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
}

func (k *kubelet) remove(uid types.UID) {
	k.pods = slices.DeleteFunc(k.pods, func(p *v1.Pod) bool { return p.UID == uid })
}

// purge asks for the hints of an empty pod, since each manager drops its stale state before it gives any.
func (k *kubelet) purge() {
	for _, provider := range []topologymanager.HintProvider{k.devices, k.cpu, k.memory} {
		call(provider.GetPodTopologyHints, &v1.Pod{})
	}
}

func (k *kubelet) setDevices(report *deviceReport) error {
	if !k.plugins[report.Resource] {
		if err := try(k.devices.PluginConnected, report.Resource, plugin{resource: report.Resource}); err != nil {
			return err
		}
		k.plugins[report.Resource] = true
	}
	call(k.devices.PluginListAndWatchReceiver, report.Resource, report.List)
	return nil
}

// plugin is a device plugin that asks for no optional call and grants every allocation.
type plugin struct {
	pluginapi.DevicePluginClient
	resource string
}

func (p plugin) API() pluginapi.DevicePluginClient { return p }
func (p plugin) Resource() string                  { return p.resource }
func (p plugin) SocketPath() string                { return p.resource }

func (plugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty, ...grpc.CallOption) (*pluginapi.DevicePluginOptions, error) {
	return new(pluginapi.DevicePluginOptions), nil
}

func (plugin) Allocate(context.Context, *pluginapi.AllocateRequest, ...grpc.CallOption) (*pluginapi.AllocateResponse, error) {
	return &pluginapi.AllocateResponse{ContainerResponses: []*pluginapi.ContainerAllocateResponse{{}}}, nil
}
