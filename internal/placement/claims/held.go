package claims

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/placement"
)

// This file says who has which devices now.

// Device is one of a node's own devices.
type Device struct {
	Pool Pool
	Name string
	// Zone is the kernel's ID, or nil if it is not known.
	Zone *int
	// Tainted is set if only a claim with a toleration can get the device.
	Tainted bool
	// Claims names those that hold it as namespace/name, and Pods has their users on the node.
	Claims []string
	Pods   []*v1.Pod
	// Added is set if a what-if has taken it.
	Added bool
}

// On lists the devices of a node's own pools, in their latest generation.
func (d *Devices) On(n *placement.Node) (devices []Device) {
	name, latest := hardware(n).Name, map[Pool]int64{}
	own, locator := d.own[name], d.inventory.Locator(name, n.View.Snapshot)
	for _, slice := range own {
		latest[poolOfSlice(slice)] = max(latest[poolOfSlice(slice)], slice.Spec.Pool.Generation)
	}
	for _, slice := range own {
		if slice.Spec.Pool.Generation < latest[poolOfSlice(slice)] {
			continue
		}
		for i, device := range slice.Spec.Devices {
			out := Device{Pool: poolOfSlice(slice), Name: device.Name, Tainted: slices.ContainsFunc(device.Taints, func(t resourceapi.DeviceTaint) bool {
				return t.Effect == resourceapi.DeviceTaintEffectNoSchedule || t.Effect == resourceapi.DeviceTaintEffectNoExecute
			})}
			if id, known := locator.IDOf(slice.Spec.Driver, &slice.Spec.Devices[i]); known {
				out.Zone = &id
			}
			devices = append(devices, out)
		}
	}
	if len(devices) == 0 {
		return nil
	}
	slices.SortStableFunc(devices, func(a, b Device) int {
		return cmp.Or(cmp.Compare(a.Pool.Driver, b.Pool.Driver), cmp.Compare(a.Pool.Name, b.Pool.Name))
	})

	each := func(results []resourceapi.DeviceRequestAllocationResult, visit func(*Device)) {
		for _, result := range results {
			i := slices.IndexFunc(devices, func(device Device) bool { return device.Name == result.Device && device.Pool == poolOf(&result) })
			if i >= 0 && !ptr.Deref(result.AdminAccess, false) {
				visit(&devices[i])
			}
		}
	}
	for _, claim := range d.held(n) {
		each(resultsOf(claim), func(device *Device) {
			device.Claims, device.Pods = append(device.Claims, claim.Namespace+"/"+claim.Name), append(device.Pods, d.usersOf(claim)...)
		})
	}
	for _, claim := range addedClaims(n) {
		each(claim.Devices, func(device *Device) { device.Added = true })
	}
	return devices
}

func (d *Devices) usersOf(claim *resourceapi.ResourceClaim) (pods []*v1.Pod) {
	for _, user := range claim.Status.ReservedFor {
		if pod := d.pods[user.UID]; pod != nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

// PoolKey is the same for nodes that have as many devices of each driver in each zone.
func PoolKey(devices []Device) string {
	counts := map[string]int{}
	for _, device := range devices {
		counts[fmt.Sprint(device.Pool.Driver, " ", ptr.Deref(device.Zone, -1))]++
	}
	return fmt.Sprint(counts)
}

// Schedulers returns, for each pool, the scheduler names of the pods that hold its devices.
func (d *Devices) Schedulers() map[Pool]sets.Set[string] {
	byPool := map[Pool]sets.Set[string]{}
	for pool, claims := range d.holders {
		byPool[pool] = sets.New[string]()
		for _, claim := range claims {
			takes := slices.ContainsFunc(resultsOf(claim), func(result resourceapi.DeviceRequestAllocationResult) bool {
				return poolOf(&result) == pool && !ptr.Deref(result.AdminAccess, false)
			})
			// The claim was allocated for the first of its pods.
			if users := d.usersOf(claim); takes && len(users) > 0 {
				byPool[pool].Insert(cmp.Or(users[0].Spec.SchedulerName, v1.DefaultSchedulerName))
			}
		}
	}
	return byPool
}
