package numa

// Outline is the part of an admission that does not depend on what is free: what the
// pod asks of each of the machine's managers, and the rules that follow from that.
// Admit runs on an Outline and a State. Package intervals runs on an Outline and bounds.
//
// The zero value is ready for Start, and allocates nothing once it is warm.
type Outline struct {
	*Machine
	Demand *Demand
	// Requested is set by Load.
	Requested UnitRequests
	Work      Work

	settings      *Settings
	resourceIndex []int // the machine's index for each of the demand's resources, or -1
	capacity      hintSet
	search        search
	widthUnit     int // the unit for which unitWidth is known
	unitWidth     int
}

// MachineRequest is a Request together with the machine's resource that it is for.
type MachineRequest struct {
	*MachineResource
	Amount int64
	DRA    bool // the device manager gives hints for it, but allocates nothing

	inDemand int // the resource's index in Demand.Resources
}

// UnitRequests is what one container, or the pod as a whole, asks of each manager.
type UnitRequests struct {
	CPUs       MachineRequest // amount 0 if none
	Memory     []MachineRequest
	Devices    []MachineRequest
	Fractional bool // the memory manager cannot read one of the amounts
}

var noDemand Demand

// Start begins the admission of a pod, with a full allowance of work. A nil demand asks for nothing.
func (o *Outline) Start(m *Machine, d *Demand) {
	if d == nil {
		d = &noDemand
	}
	o.Machine, o.settings, o.Demand, o.widthUnit = m, &m.spec.Settings, d, noUnit
	o.Work.start()
	o.Work.Spend(32 + len(m.idle.counts) + m.Size(d))
	o.search.work, o.search.distances = &o.Work, &m.distances
	o.resourceIndex = o.resourceIndex[:0]
	for i := range d.Resources {
		o.resourceIndex = append(o.resourceIndex, m.ResourceFor(d, i))
	}
}

// Load sets o.Requested for a unit: the index of a container, or WholePod.
func (o *Outline) Load(unit int) {
	requested := &o.Requested
	requested.CPUs, requested.Memory, requested.Devices, requested.Fractional = MachineRequest{}, requested.Memory[:0], requested.Devices[:0], false
	requests := o.podRequests(o.Demand)
	if unit != WholePod {
		requests = o.Demand.Containers[unit].Requests
	}
	for _, asked := range requests {
		index := o.resourceIndex[asked.Resource]
		if index < 0 {
			continue
		}
		req := MachineRequest{MachineResource: &o.resources[index], inDemand: asked.Resource, Amount: asked.Amount}
		switch req.Kind {
		case KindCPU:
			requested.CPUs = req
		case KindMemory:
			requested.Memory = append(requested.Memory, req)
			requested.Fractional = requested.Fractional || asked.fractional
		case KindDevice:
			req.DRA = o.leavesToDRA(req.MachineResource, asked)
			requested.Devices = append(requested.Devices, req)
		}
	}
}
