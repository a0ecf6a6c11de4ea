package nrt

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Some DRA drivers publish a device's PCI address or its PCIe root, and no zone. So each
// zone lists the roots that are wholly in it, and the ranges of addresses that are:
//
//	roots=0000:00,0000:15 addresses=0000:00:00.0-0000:3a:00.1

// maxPCIEntries bounds a machine's roots, and its ranges. A list that would be longer is left out.
const maxPCIEntries = 256

// PCIAddress is a domain, a bus, a device and a function. Addresses sort in that order.
// A root is named by the first address on its bus.
type PCIAddress uint64

// ParsePCIAddress reads an address such as 0000:3a:00.1.
func ParsePCIAddress(text string) (PCIAddress, bool) {
	at := strings.LastIndexByte(text, ':')
	bus, ok := parseBus(text[:max(at, 0)])
	deviceText, functionText, _ := strings.Cut(text[at+1:], ".")
	device, errDevice := strconv.ParseUint(deviceText, 16, 5)
	function, errFunction := strconv.ParseUint(functionText, 16, 3)
	return bus | PCIAddress(device<<3|function), ok && errDevice == nil && errFunction == nil
}

// ParsePCIRoot reads the kernel's name for a root, such as pci0000:37.
func ParsePCIRoot(text string) (PCIAddress, bool) {
	text, isRoot := strings.CutPrefix(text, "pci")
	bus, ok := parseBus(text)
	return bus, ok && isRoot
}

func parseBus(text string) (PCIAddress, bool) {
	domainText, busText, _ := strings.Cut(text, ":")
	domain, errDomain := strconv.ParseUint(domainText, 16, 32)
	bus, errBus := strconv.ParseUint(busText, 16, 8)
	return PCIAddress(domain<<16 | bus<<8), errDomain == nil && errBus == nil
}

// Bus returns the domain and the bus, as in 0000:3a.
func (a PCIAddress) Bus() string { return fmt.Sprintf("%04x:%02x", uint64(a>>16), uint8(a>>8)) }

func (a PCIAddress) String() string {
	return fmt.Sprintf("%s:%02x.%x", a.Bus(), uint8(a)>>3, uint8(a)&7)
}

// PCIDevice is one function in sysfs.
type PCIDevice struct {
	Address, Root PCIAddress
	// ZoneID is negative if the kernel knows no zone.
	ZoneID int
}

// pciRange includes both of its ends.
type pciRange struct {
	first, last PCIAddress
	zoneID      int
}

// PCIZones tells the zones of a node's PCI devices. The zero value knows none.
type PCIZones struct {
	// Key is the same for equal values, and empty for the zero value.
	Key              string
	roots, addresses []pciRange
}

// OfAddress returns the ID of a device's zone.
func (p *PCIZones) OfAddress(address PCIAddress) (id int, known bool) {
	return zoneAmong(p.addresses, address)
}

// OfRoot returns the ID of the zone that has all devices under a root.
func (p *PCIZones) OfRoot(root PCIAddress) (id int, known bool) { return zoneAmong(p.roots, root) }

// Devices returns a few devices that would be published as the same roots and ranges.
func (p *PCIZones) Devices() (devices []PCIDevice) {
	const noRoot = PCIAddress(0xffffffffff00)
	for _, r := range p.roots {
		devices = append(devices, PCIDevice{r.first, r.first, r.zoneID})
	}
	for _, r := range p.addresses {
		devices = append(devices, PCIDevice{r.first, noRoot, r.zoneID}, PCIDevice{r.last, noRoot, r.zoneID})
	}
	slices.SortStableFunc(devices, byAddress)
	return slices.CompactFunc(devices, func(a, b PCIDevice) bool { return a.Address == b.Address })
}

func byAddress(a, b PCIDevice) int { return cmp.Compare(a.Address, b.Address) }

func zoneAmong(ranges []pciRange, address PCIAddress) (id int, known bool) {
	for _, r := range ranges {
		if r.first <= address && address <= r.last {
			return r.zoneID, true
		}
	}
	return 0, false
}

// summarisePCI gives a range to each run of devices that are in one zone.
func summarisePCI(devices []PCIDevice) (p PCIZones) {
	const several = -1
	zoneOfRoot := map[PCIAddress]int{}
	for _, d := range slices.SortedFunc(slices.Values(devices), byAddress) {
		if last := len(p.addresses) - 1; last >= 0 && p.addresses[last].zoneID == d.ZoneID {
			p.addresses[last].last = d.Address
		} else {
			p.addresses = append(p.addresses, pciRange{d.Address, d.Address, d.ZoneID})
		}
		if id, seen := zoneOfRoot[d.Root]; seen && id != d.ZoneID {
			d.ZoneID = several
		}
		zoneOfRoot[d.Root] = d.ZoneID
	}
	for _, root := range slices.Sorted(maps.Keys(zoneOfRoot)) {
		p.roots = append(p.roots, pciRange{root, root, zoneOfRoot[root]})
	}
	for _, list := range []*[]pciRange{&p.roots, &p.addresses} {
		if *list = slices.DeleteFunc(*list, func(r pciRange) bool { return r.zoneID < 0 }); len(*list) > maxPCIEntries {
			*list = nil
		}
	}
	return p
}

// format writes the record of one zone.
func (p *PCIZones) format(zoneID int) string {
	field := func(key string, ranges []pciRange, format func(PCIAddress) string) string {
		var items []string
		for _, r := range ranges {
			switch {
			case r.zoneID != zoneID:
			case r.first == r.last:
				items = append(items, format(r.first))
			default:
				items = append(items, format(r.first)+"-"+format(r.last))
			}
		}
		if items == nil {
			return ""
		}
		return key + "=" + strings.Join(items, ",")
	}
	return strings.TrimSpace(field("roots", p.roots, PCIAddress.Bus) + " " + field("addresses", p.addresses, PCIAddress.String))
}

func (zs zones) parsePCI() (p PCIZones, err error) {
	for _, z := range zs {
		record, _ := attribute(z.raw.Attributes, attrPCI)
		for key, value := range fields(record) {
			switch key {
			case "roots":
				p.roots, err = appendPCIRanges(p.roots, value, z.id, parseBus)
			case "addresses":
				p.addresses, err = appendPCIRanges(p.addresses, value, z.id, ParsePCIAddress)
			default:
				continue
			}
			if err != nil {
				return PCIZones{}, z.attributeError(attrPCI, err)
			}
			p.Key += strconv.Itoa(z.id) + key + value + " "
		}
	}
	return p, nil
}

func appendPCIRanges(ranges []pciRange, list string, zoneID int, parse func(string) (PCIAddress, bool)) ([]pciRange, error) {
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, okFirst := parse(from)
		last, okLast := parse(to)
		if !okFirst || !okLast || last < first {
			return nil, fmt.Errorf("%s is not a PCI address or a range of them", quote(item))
		}
		if len(ranges) == maxPCIEntries {
			return nil, fmt.Errorf("more than %d entries", maxPCIEntries)
		}
		ranges = append(ranges, pciRange{first, last, zoneID})
	}
	return ranges, nil
}
