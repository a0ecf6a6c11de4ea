package dra

import (
	"context"
	"errors"
	"hash/maphash"

	resourceapi "k8s.io/api/resource/v1"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/fit"
)

// The stock plugin runs the allocator on every node for every pod, and that is most
// of what such a pod costs. Running it again would double the cost. But replicas
// ask the same, and few nodes change between two pods. So an answer is kept under
// a hash of everything that it depends on.

var seed = maphash.MakeSeed()

// key is a hash. Zero stands for something that cannot be remembered.
type key uint64

type remembered struct {
	answer *Answer
	err    error
	// layout is part of the key. Holding it keeps another machine from getting the same address.
	layout fit.Layout
}

// Align is PickDevices without the devices, from memory if it can.
func (inv *Inventory) Align(ctx context.Context, q Question) (*Answer, error) {
	if q.Moot() {
		return &Answer{}, nil
	}
	k := inv.keyOf(&q)
	if known, found := inv.answers.Get(k); found {
		r, _ := known.(remembered)
		return r.answer, r.err
	}
	answer, _, err := inv.PickDevices(ctx, q)
	if k != 0 && (err == nil || errors.Is(err, ErrTooComplex)) {
		inv.answers.Add(k, remembered{answer, err, q.Landing.Layout()})
	}
	return answer, err
}

func (inv *Inventory) keyOf(q *Question) key {
	devices, classes := inv.keyOfSlices(inv.Reachable(q.Node)), inv.classesKey()
	if devices == 0 || classes == 0 {
		return 0
	}
	var h maphash.Hash
	h.SetSeed(seed)
	maphash.WriteComparable(&h, [...]key{devices, classes, q.Request.key})
	maphash.WriteComparable(&h, q.Strict)
	maphash.WriteComparable(&h, q.Node.Name)
	if len(inv.shared) > 0 {
		maphash.WriteComparable(&h, q.Node.ResourceVersion) // Shared slices may select nodes by label.
	}
	for _, feature := range q.Node.Status.DeclaredFeatures {
		maphash.WriteComparable(&h, feature) // Some devices need the node to declare a feature.
	}
	for _, e := range q.Request.extended {
		maphash.WriteComparable(&h, e.servedByPlugin(q.Node))
	}
	maphash.WriteComparable(&h, q.Landing.Layout())
	for i, placement := range q.Landing.Containers {
		maphash.WriteComparable(&h, placement)
		maphash.WriteComparable(&h, q.Landing.Demand.Containers[i].Kind)
	}
	return key(h.Sum64())
}

func (inv *Inventory) keyOfClasses() key {
	classes, err := inv.classes.List()
	if err != nil {
		return 0
	}
	k := key(1)
	for _, class := range classes {
		k += key(maphash.Comparable(seed, [...]string{class.Name, class.ResourceVersion}))
	}
	return k
}

// keyOfSlices covers the slices and what is taken from them, in any order.
func (inv *Inventory) keyOfSlices(slices []*resourceapi.ResourceSlice) key {
	sum := key(1)
	for _, slice := range slices {
		var h maphash.Hash
		h.SetSeed(seed)
		maphash.WriteComparable(&h, [...]string{slice.Name, slice.ResourceVersion})
		id := structured.MakeDeviceID(slice.Spec.Driver, slice.Spec.Pool.Name, "")
		for i := range slice.Spec.Devices {
			device := &slice.Spec.Devices[i]
			if ptr.Deref(device.AllowMultipleAllocations, false) {
				return 0 // The key covers only taken or free, and not a shared device's remaining capacity.
			}
			id.Device = draapi.MakeUniqueString(device.Name)
			maphash.WriteComparable(&h, inv.allocated.AllocatedDevices.Has(id))
			// A DeviceTaintRule adds taints without changing the slice's version.
			for _, taint := range device.Taints {
				maphash.WriteComparable(&h, [...]string{taint.Key, taint.Value, string(taint.Effect)})
			}
		}
		sum += key(h.Sum64())
	}
	return sum
}

// hash is the same for replicas, whose claims differ only in their names.
func (r *Request) hash() key {
	var h maphash.Hash
	h.SetSeed(seed)
	maphash.WriteComparable(&h, r.lasting)
	maphash.WriteComparable(&h, r.oneZone)
	for _, c := range r.claims {
		maphash.WriteComparable(&h, [...]string{c.Spec.String(), c.Status.Allocation.String()})
		for _, users := range c.users {
			maphash.WriteComparable(&h, users)
		}
	}
	for _, e := range r.extended {
		maphash.WriteComparable(&h, e)
	}
	return key(h.Sum64())
}
