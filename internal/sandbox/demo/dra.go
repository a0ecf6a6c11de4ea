package demo

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/cli/zonebars"
	"github.com/numafit/numafit/internal/input/printable"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/claims"
)

// drivers returns a DRA driver for each kind of device, or none if device plugins serve them.
func (h Hardware) drivers() (drivers []claims.Driver) {
	if !h.DRA {
		return nil
	}
	for i, name := range slices.Sorted(maps.Keys(h.Devices)) {
		driver := claims.DriverFor(name).Publishing(claims.RootAttribute, claims.AddressAttribute)
		if driver.Bus = i; !h.OnlyPCI {
			driver.Attributes = append(driver.Attributes, claims.ZoneAttribute)
		}
		drivers = append(drivers, driver)
	}
	return drivers
}

// slices returns what the drivers publish on one node.
func (h Hardware) slices(node string) (all []*resourceapi.ResourceSlice, err error) {
	for _, driver := range h.drivers() {
		if len(driver.Name) > resourceapi.DriverNameMaxLength {
			return nil, fmt.Errorf("--devices %s: with --dra, a name has at most %d characters", driver.Resource, resourceapi.DriverNameMaxLength)
		}
		counts, err := h.deviceCounts(string(driver.Resource))
		if err != nil {
			return nil, err
		}
		all = append(all, driver.Slices(node, driver.Devices(counts...))...)
	}
	return all, nil
}

func (s *session) createClasses(ctx context.Context) error {
	for _, driver := range s.options.Hardware.drivers() {
		if _, err := s.Client.ResourceV1().DeviceClasses().Create(ctx, driver.Class(), metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("creating the DeviceClass for %s, which takes an API server of 1.34 or later: %w", driver.Resource, err)
		}
	}
	return nil
}

// describeClaims tells where the CPUs and the claimed devices of an admitted pod are. It is empty for a pod with no such devices.
func (s *session) describeClaims(ctx context.Context, pod *v1.Pod) string {
	i := slices.IndexFunc(s.nodes, func(n *sandbox.Node) bool { return n.Name == pod.Spec.NodeName })
	if i < 0 {
		return ""
	}
	placements, err := s.nodes[i].Placements(ctx, pod)
	if err != nil {
		return s.Paint(zonebars.Yellow, ", but "+printable.String(err.Error()))
	}
	var text string
	for _, p := range placements {
		if len(p.Devices) == 0 {
			continue
		}
		parts := []string{"shared CPUs"}
		if len(p.CPUZones) > 0 {
			parts[0] = "CPUs in zone " + cpuset.New(p.CPUZones...).String()
		}
		for _, device := range p.Devices {
			if device.Zone >= 0 {
				device.Name += fmt.Sprint(" in zone ", device.Zone)
			}
			parts = append(parts, device.Name)
		}
		colour := zonebars.Green
		if p.Split() {
			colour = zonebars.Red
		}
		text += s.Paint(colour, fmt.Sprintf("; %s has %s", p.Container, strings.Join(parts, ", ")))
	}
	return text
}
