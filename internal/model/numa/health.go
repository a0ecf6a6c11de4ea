package numa

// LacksHealthyDevices reports whether the pod asks for a kind of device that the
// machine has, and of which none is healthy. That is how a device plugin looks
// while it, or its kubelet, restarts.
func (m *Machine) LacksHealthyDevices(d *Demand) bool {
	for _, r := range d.Resources {
		pools, healthy := 0, 0
		for _, pool := range m.spec.Devices {
			if pool.Resource == r.Name {
				pools, healthy = pools+1, healthy+pool.Healthy
			}
		}
		if pools > 0 && healthy == 0 {
			return true
		}
	}
	return false
}
