package dra

import (
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/numafit/numafit/internal/nrt"
)

// ZoneAttributes names the attributes that may hold a device's zone, in order of
// preference. A name with no domain is in the domain of the device's driver.
type ZoneAttributes []string

// DefaultZoneAttributes has the standard attribute, and those that drivers used before it.
var DefaultZoneAttributes = ZoneAttributes{"resource.kubernetes.io/numaNode", "dra.net/numaNode", "dra.cpu/numaNodeID", "numaNode", "numa"}

// ZoneOf returns the ID of a device's zone. In a list of zones, the first is the device's own.
func (a ZoneAttributes) ZoneOf(driver string, device *resourceapi.Device) (id int, known bool) {
	for _, name := range a {
		value := attribute(driver, device, name)
		switch {
		case value.IntValue != nil && *value.IntValue >= 0:
			return int(*value.IntValue), true
		case len(value.IntValues) > 0 && value.IntValues[0] >= 0:
			return int(value.IntValues[0]), true
		}
	}
	return 0, false
}

// attribute allows for a driver that leaves its own domain out of a name.
func attribute(driver string, device *resourceapi.Device, name string) resourceapi.DeviceAttribute {
	if !strings.Contains(name, "/") {
		name = driver + "/" + name
	}
	if value, found := device.Attributes[resourceapi.QualifiedName(name)]; found {
		return value
	}
	return device.Attributes[resourceapi.QualifiedName(strings.TrimPrefix(name, driver+"/"))]
}

// addressAttributes may hold a device's PCI address: the standard name, NVIDIA's before it,
// Intel's and DraNet's. An AWS Neuron device has none of its own, and names that of its EFA.
var addressAttributes = []string{"resource.kubernetes.io/pciBusID", "pcieBusID", "pciAddress", "resource.aws.com/devicegroup1_id"}

const rootAttribute = "resource.kubernetes.io/pcieRoot"

// placelessDrivers have devices that are no hardware, such as the channels of NVIDIA's ComputeDomains.
var placelessDrivers = []string{"compute-domain.nvidia.com"}

func addressOf(driver string, device *resourceapi.Device) (nrt.PCIAddress, bool) {
	for _, name := range addressAttributes {
		if text := attribute(driver, device, name).StringValue; text != nil {
			if address, ok := nrt.ParsePCIAddress(*text); ok {
				return address, true
			}
		}
	}
	return 0, false
}

func rootOf(driver string, device *resourceapi.Device) (nrt.PCIAddress, bool) {
	if text := attribute(driver, device, rootAttribute).StringValue; text != nil {
		return nrt.ParsePCIRoot(*text)
	}
	return 0, false
}

func isOnPCI(driver string, device *resourceapi.Device) bool {
	_, hasAddress := addressOf(driver, device)
	_, hasRoot := rootOf(driver, device)
	return hasAddress || hasRoot
}
