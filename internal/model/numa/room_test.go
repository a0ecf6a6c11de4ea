package numa

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestRoomCountsTheDevicesOfAllContainersInPodScope(t *testing.T) {
	for _, c := range []struct {
		name  string
		taken []*v1.Pod
		pod   *v1.Pod
		fits  bool
	}{
		{"each container would fit one zone, but the pod needs two", nil, podOf(pinned(6, gpuName, 3), pinned(6, gpuName, 3)), true},
		{"the pod needs one zone, and each has enough for only one container",
			[]*v1.Pod{podOf(pinned(4, gpuName, 2)), podOf(pinned(4, gpuName, 2))}, podOf(pinned(1, gpuName, 2), pinned(1, gpuName, 2)), false},
	} {
		spec := server(PolicyRestricted, 2, 2, 4, 4)
		spec.Settings.Scope, spec.Settings.StaticMemory = ScopePod, false
		m := newMachine(t, spec)
		state := after(t, m, c.taken...)
		room := m.Room(&state)
		admitted, mayHold := admit(m, state, c.pod).Admitted(), room.MayHold(new(Compile(c.pod).Need(Split)))
		if admitted != c.fits || mayHold != c.fits {
			t.Errorf("%s: admitted %t, may hold %t, want %t", c.name, admitted, mayHold, c.fits)
		}
	}
}
