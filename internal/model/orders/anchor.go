package orders

import (
	"github.com/numafit/numafit/internal/model/intervals"
	"github.com/numafit/numafit/internal/model/numa"
)

// Anchor ties some containers to the zones of the DRA devices that they use. The
// kubelet knows nothing of it, so it holds only if no order of events puts their
// CPUs elsewhere.
type Anchor struct {
	Users numa.ContainerSet
	Zones numa.Mask
}

// accepts tells whether a placement is aligned as the pod asks.
func (p *Pod) accepts(o *numa.Outcome) bool {
	for _, a := range p.Anchors {
		if home, pinned := p.Demand.Home(o.Containers, a.Users); pinned && a.Zones&^home != 0 {
			return false
		}
	}
	return o.Alignment >= p.MinAlignment
}

// surelyAccepts is accepts for a case of the explorer, which does not say where
// each container is.
func (p *Pod) surelyAccepts(c *intervals.Case) bool {
	return len(p.Anchors) == 0 && c.Alignment >= p.MinAlignment
}

// minds tells whether the pod cares which zones it gets, so that an admission can still misalign it.
func (p *Pod) minds() bool { return len(p.Anchors) > 0 || p.MinAlignment != numa.Split }
