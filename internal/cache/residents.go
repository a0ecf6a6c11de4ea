package cache

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/numa"
)

// Resident is a pod that holds, or is about to take, something from a node's zones.
type Resident struct {
	// UID is the one that the kubelet uses: for a static pod, its config hash.
	UID types.UID
	// Namespace and Name are empty for a covered pod that the cache has not seen.
	Namespace, Name string
	// Shape is nil for such a pod too.
	Shape *Shape
	// Listed has what the pod holds, if an exact snapshot covers it.
	Listed *nrt.Pod

	Static bool
	// InFlight is set if the pod is charged on top of the snapshot.
	InFlight    bool
	Admitted    bool
	Terminating bool
	// Ended is set if the pod is gone but still bears on the view.
	Ended bool
}

// Residents returns the node's pods that matter to its zones.
func (v *View) Residents() []Resident {
	residents := make([]Resident, 0, len(v.pods)+len(v.unseen))
	for i := range v.pods {
		r := &v.pods[i]
		residents = append(residents, Resident{
			UID: r.uid, Namespace: r.namespace, Name: r.name, Shape: r.shape, Listed: listedIn(v.Snapshot, r.uid),
			Static: r.static, InFlight: !r.hasEnded() && slices.Contains(v.admitted, r.uid),
			Admitted: r.isAdmitted(), Terminating: r.isLeaving(), Ended: r.hasEnded(),
		})
	}
	for _, listed := range v.unseen {
		residents = append(residents, Resident{UID: listed.UID, Listed: listed, Static: listed.Static, Admitted: true})
	}
	return residents
}

// ExpectedZones returns the zones that a pod in flight takes in every order,
// or none if that is open.
func (v *View) ExpectedZones(uid types.UID) numa.Mask {
	if i := slices.Index(v.admitted, uid); i >= 0 && i < len(v.outlook().Zones) {
		return v.outlook().Zones[i]
	}
	return 0
}
