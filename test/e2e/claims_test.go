//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/e2e/guest"
)

// listTestDevices prints the address, the root and the zone of each of QEMU's PCI test devices.
const listTestDevices = `
for device in /sys/bus/pci/devices/*; do
	if [ "$(cat $device/vendor $device/device | xargs)" = "0x1b36 0x0005" ]; then
		echo "$(basename $device) $(readlink -f $device | cut -d/ -f4) $(cat $device/numa_node)"
	fi
done`

// The driver names no zone, so only the chart's updater can have found it. The allocator would take
// zone 0's device first, and a pod of 8 CPUs fits only zone 1.
func deviceZoneComesFromSysfs(c *cluster) {
	ctx, api, driver := c.T.Context(), c.Client.ResourceV1(), claims.Driver{Name: "pci.example.com"}
	if _, err := c.Client.Discovery().ServerResourcesForGroupVersion(resourceapi.SchemeGroupVersion.String()); err != nil {
		c.T.Skip("the API server has no DRA: ", err)
	}
	listing, err := c.guest.Shell(ctx, listTestDevices)
	c.Must(err)
	c.T.Logf("the guest has the devices:\n%s", listing)
	var devices []resourceapi.Device
	zoneOf := map[string]string{}
	for line := range strings.Lines(listing) {
		fields, name := strings.Fields(line), fmt.Sprint("device-", len(devices))
		attributes := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
			claims.AddressAttribute: {StringValue: &fields[0]}, claims.RootAttribute: {StringValue: &fields[1]},
		}
		devices, zoneOf[name] = append(devices, resourceapi.Device{Name: name, Attributes: attributes}), fields[2]
	}
	if len(devices) != 2 || zoneOf["device-0"] != "0" || zoneOf["device-1"] != "1" {
		c.T.Fatalf("want a device in zone 0, and then one in zone 1")
	}
	_, err = api.DeviceClasses().Create(ctx, driver.Class(), metav1.CreateOptions{})
	c.Must(err)
	_, err = api.ResourceSlices().Create(ctx, driver.Slices(guest.NodeName, devices)[0], metav1.CreateOptions{})
	c.Must(err)
	claim, err := api.ResourceClaims(c.Namespace).Create(ctx, claims.New("device", driver.Request("device", 1)), metav1.CreateOptions{})
	c.Must(err)

	pod := c.run(pods.Pinned("trainer", 8, claims.Existing("device", claim.Name, "app")))
	claim, err = api.ResourceClaims(c.Namespace).Get(ctx, claim.Name, metav1.GetOptions{})
	c.Must(err)
	cpus, device := c.realPlacement(pod).CPUs, claim.Status.Allocation.Devices.Results[0].Device
	if cpus != "8-15" || zoneOf[device] != "1" {
		c.T.Errorf("the pod has the CPUs %s and a device in zone %s, want both in zone 1", cpus, zoneOf[device])
	}
	c.WaitMetric(c.scheduler, 1, "numafit_claim_placements_total", `result="aligned"`)
}
