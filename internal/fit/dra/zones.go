package dra

import (
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/numafit/numafit/internal/model/numa"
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

// maskOf returns the machine's zone with an ID, or none if it has no such zone.
func maskOf(m *numa.Machine, id int) numa.Mask {
	for zone := range m.NumZones() {
		if m.ZoneID(zone) == id {
			return numa.MaskOf(zone)
		}
	}
	return 0
}

// idsOf returns the IDs of the machine's zones that are in a mask.
func idsOf(m *numa.Machine, zones numa.Mask) (ids []int) {
	for zone := range m.NumZones() {
		if zones.Has(zone) {
			ids = append(ids, m.ZoneID(zone))
		}
	}
	return ids
}
