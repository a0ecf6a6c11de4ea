// Package claims builds the objects of Dynamic Resource Allocation (DRA) for the sandbox, tests and
// benchmarks: what a driver publishes, and what a pod claims.
//
//	spec.Slices = claims.GPU.Slices("node-1", claims.GPU.Devices(4, 4))
//	template := claims.Template("one-gpu", claims.GPU.Request("gpu", 1))
//	pod := pods.Pinned("trainer", 8, claims.FromTemplate("gpu", template.Name, "app"))
package claims

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// Kubernetes' standard names for a device's NUMA zone, PCIe root and PCI address.
const (
	ZoneAttribute    resourceapi.QualifiedName = "resource.kubernetes.io/numaNode"
	RootAttribute    resourceapi.QualifiedName = "resource.kubernetes.io/pcieRoot"
	AddressAttribute resourceapi.QualifiedName = "resource.kubernetes.io/pciBusID"
)

// Driver is a made-up DRA driver with one DeviceClass.
type Driver struct {
	// Name is also the name of its class.
	Name string
	// Resource, if set, is the extended resource that its class stands for.
	Resource v1.ResourceName
	// Attributes are what it publishes of a device. A name with "numa" in it holds the zone, RootAttribute
	// the root, and any other the address. The default is ZoneAttribute alone.
	Attributes []resourceapi.QualifiedName
	// Bus keeps its devices' addresses apart from those of the node's other drivers.
	Bus int
}

// Publishing returns the driver with other attributes.
func (d Driver) Publishing(attributes ...resourceapi.QualifiedName) Driver {
	d.Attributes = attributes
	return d
}

// GPU is the driver gpu.example.com, which serves pods.GPU.
var GPU = DriverFor(pods.GPU)

// DriverFor returns the driver that serves an extended resource: gpu.example.com for example.com/gpu.
func DriverFor(resource string) Driver {
	domain, name, _ := strings.Cut(resource, "/")
	label := strings.NewReplacer("_", "-", ".", "-").Replace(strings.ToLower(name))
	return Driver{Name: label + "." + domain, Resource: v1.ResourceName(resource)}
}

// Class returns the class of all of the driver's devices.
func (d Driver) Class() *resourceapi.DeviceClass {
	class := &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: d.Name}}
	class.Spec.Selectors = Where(fmt.Sprintf("device.driver == %q", d.Name))
	if d.Resource != "" {
		class.Spec.ExtendedResourceName = new(string(d.Resource))
	}
	return class
}

// Devices returns counts[i] devices in the zone with ID i, lowest zone first. Their names are like gpu-z0-1.
func (d Driver) Devices(counts ...int) []resourceapi.Device {
	kind, _, _ := strings.Cut(d.Name, ".")
	var devices []resourceapi.Device
	for zone, n := range counts {
		for i := range n {
			devices = append(devices, resourceapi.Device{Name: fmt.Sprintf("%.50s-z%d-%d", kind, zone, i), Attributes: d.describe(d.place(zone, i))})
		}
	}
	return devices
}

// PCI returns the same devices as Devices, for a Machine's sysfs.
func (d Driver) PCI(counts ...int) (devices []kubelet.PCIDevice) {
	for zone, n := range counts {
		for i := range n {
			devices = append(devices, d.place(zone, i))
		}
	}
	return devices
}

// place gives each zone a PCI domain with eight roots. The first device of every driver is under the first, and so on.
func (d Driver) place(zone, i int) kubelet.PCIDevice {
	const roots, busesPerRoot = 8, 32
	root, function := i%roots*busesPerRoot, uint8(i/roots)
	return kubelet.PCIDevice{
		Address: fmt.Sprintf("%04x:%02x:%02x.%x", zone, root+1+d.Bus%(busesPerRoot-1), function>>3, function&7),
		Root:    fmt.Sprintf("pci%04x:%02x", zone, root), Zone: zone,
	}
}

func (d Driver) describe(device kubelet.PCIDevice) map[resourceapi.QualifiedName]resourceapi.DeviceAttribute {
	if d.Attributes == nil {
		d = d.Publishing(ZoneAttribute)
	}
	attributes := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{}
	for _, name := range d.Attributes {
		switch {
		case strings.Contains(string(name), "numa"):
			attributes[name] = resourceapi.DeviceAttribute{IntValue: new(int64(device.Zone))}
		case name == RootAttribute:
			attributes[name] = resourceapi.DeviceAttribute{StringValue: &device.Root}
		default:
			attributes[name] = resourceapi.DeviceAttribute{StringValue: &device.Address}
		}
	}
	return attributes
}

// Slices returns a node's pool in as few slices as the API allows. Shared counters get a slice of their own.
func (d Driver) Slices(node string, devices []resourceapi.Device, counters ...resourceapi.CounterSet) []*resourceapi.ResourceSlice {
	var specs []resourceapi.ResourceSliceSpec
	for chunk := range slices.Chunk(devices, resourceapi.ResourceSliceMaxDevices) {
		specs = append(specs, resourceapi.ResourceSliceSpec{Devices: chunk})
	}
	if len(counters) > 0 {
		specs = append(specs, resourceapi.ResourceSliceSpec{SharedCounters: counters})
	}
	pool := make([]*resourceapi.ResourceSlice, len(specs))
	for i, spec := range specs {
		spec.Driver, spec.NodeName = d.Name, &node
		spec.Pool = resourceapi.ResourcePool{Name: node, Generation: 1, ResourceSliceCount: int64(len(specs))}
		pool[i] = &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%s-%d", node, d.Name, i)}, Spec: spec}
	}
	return pool
}

// Request asks for a number of the driver's devices.
func (d Driver) Request(name string, count int) resourceapi.DeviceRequest {
	return resourceapi.DeviceRequest{Name: name, Exactly: &resourceapi.ExactDeviceRequest{
		DeviceClassName: d.Name, AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: int64(count),
	}}
}

// Where returns the selectors for one CEL expression.
func Where(expression string) []resourceapi.DeviceSelector {
	return []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: expression}}}
}
