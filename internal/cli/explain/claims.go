package explain

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/numafit/numafit/internal/cli/term"
	"github.com/numafit/numafit/internal/placement"
)

// Claim is the devices that one of the pod's DRA claims has, or would get.
type Claim struct {
	// Name is the pod's name for the claim. It is absent for the claim that stands for extended resources.
	Name string `json:"name,omitempty"`
	// Allocated is set if the claim has these devices already.
	Allocated bool `json:"allocated,omitempty"`
	// Each device is driver/pool/device. Zones has the devices' zones, where they are known.
	Devices []string `json:"devices"`
	Zones   []int    `json:"zones"`
}

func claimsOf(allocation placement.Allocation) (list []Claim) {
	for _, claim := range allocation.Claims {
		c := Claim{Name: claim.Name, Allocated: !claim.Fresh, Devices: []string{}, Zones: claim.Zones}
		for _, device := range claim.Devices {
			c.Devices = append(c.Devices, strings.Join([]string{device.Driver, device.Pool, device.Device}, "/"))
		}
		list = append(list, c)
	}
	return list
}

// claimRows leaves out the devices' names, so that like nodes give the same rows.
func (n *Node) claimRows() (rows [][]string) {
	for _, c := range n.Claims {
		where := "no known zone"
		if len(c.Zones) > 0 {
			where = term.Zones(c.Zones)
		}
		devices := term.Count(len(c.Devices), "device")
		if c.Allocated {
			devices += ", already allocated"
		}
		rows = append(rows, []string{"claim " + cmp.Or(c.Name, "for extended resources"), fmt.Sprintf("%s (%s)", where, devices)})
	}
	return rows
}
