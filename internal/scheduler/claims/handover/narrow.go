package handover

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	fwk "k8s.io/kube-scheduler/framework"
)

// This file is what the private instance sees: the picked devices have a label,
// and every class selects by it. The other devices stay in their slices, since the
// allocator needs them to tell what is left of shared counters.

const (
	pickedLabel = "numafit.io/picked"
	isPicked    = `"picked" in device.attributes["numafit.io"]`
)

type narrowHandle struct {
	fwk.Handle
	manager *narrowManager
}

func (h narrowHandle) SharedDRAManager() fwk.SharedDRAManager { return h.manager }

// SharedInformerFactory returns one that is never started. The instance adds an
// index to the pod informer, which only its queueing hints would use.
func (h narrowHandle) SharedInformerFactory() informers.SharedInformerFactory {
	return informers.NewSharedInformerFactory(h.ClientSet(), 0)
}

type narrowManager struct {
	fwk.SharedDRAManager
	slices []*resourceapi.ResourceSlice
	// signalled collects the claims that the instance's Reserve would allocate.
	signalled []*resourceapi.ResourceClaim
}

func (m *narrowManager) ResourceSlices() fwk.ResourceSliceLister { return m }

func (m *narrowManager) ListWithDeviceTaintRules() ([]*resourceapi.ResourceSlice, error) {
	return m.slices, nil
}

func (m *narrowManager) DeviceClasses() fwk.DeviceClassLister {
	return narrowClasses{m.SharedDRAManager.DeviceClasses()}
}

func (m *narrowManager) ResourceClaims() fwk.ResourceClaimTracker {
	return readOnlyClaims{m.SharedDRAManager.ResourceClaims(), m}
}

type narrowClasses struct{ fwk.DeviceClassLister }

func (c narrowClasses) Get(name string) (*resourceapi.DeviceClass, error) {
	original, err := c.DeviceClassLister.Get(name)
	if err != nil {
		return nil, err
	}
	class := *original
	class.Spec.Selectors = append(slices.Clip(class.Spec.Selectors), resourceapi.DeviceSelector{CEL: &resourceapi.CELDeviceSelector{Expression: isPicked}})
	return &class, nil
}

// readOnlyClaims notes what the instance would reserve, and reserves nothing.
type readOnlyClaims struct {
	fwk.ResourceClaimTracker
	manager *narrowManager
}

func (c readOnlyClaims) SignalClaimPendingAllocation(_ types.UID, claim *resourceapi.ResourceClaim) error {
	c.manager.signalled = append(c.manager.signalled, claim)
	return nil
}
