package nrt

import (
	"strings"
	"testing"
)

// pciDevice takes an address and a root.
func pciDevice(text string, zoneID int) PCIDevice {
	addressText, rootText, _ := strings.Cut(text, " ")
	address, _ := ParsePCIAddress(addressText)
	root, _ := ParsePCIRoot(rootText)
	return PCIDevice{address, root, zoneID}
}

func TestPCIDevicesKeepTheirZones(t *testing.T) {
	r := busyReport(2, 0)
	r.PCI = []PCIDevice{
		pciDevice("0000:9a:00.0 pci0000:97", 1), pciDevice("10000:01:00.0 pci0000:97", 1),
		// One bus with both zones, as in some virtual machines.
		pciDevice("0000:00:04.0 pci0000:00", 0), pciDevice("0000:00:05.0 pci0000:00", 1), pciDevice("0000:00:1f.7 pci0000:00", 0),
		pciDevice("0000:15:01.0 pci0000:15", 0), pciDevice("0000:18:00.0 pci0000:15", 0),
		pciDevice("0000:40:00.0 pci0000:40", -1), pciDevice("0000:41:00.0 pci0000:40", 0),
	}
	obj := mustEncode(t, r)
	for i, want := range []string{
		"roots=0000:15 addresses=0000:00:04.0,0000:00:1f.7-0000:18:00.0,0000:41:00.0",
		"roots=0000:97 addresses=0000:00:05.0,0000:9a:00.0-10000:01:00.0",
	} {
		if got, _ := attribute(obj.Zones[i].Attributes, attrPCI); got != want {
			t.Errorf("zone %d has %q, want %q", i, got, want)
		}
	}

	devices, decoded := r.PCI, mustDecode(t, new(Decoder), obj).PCI
	r.PCI = decoded.Devices()
	for _, zones := range []PCIZones{decoded, mustDecode(t, new(Decoder), mustEncode(t, r)).PCI} {
		for _, d := range devices {
			if id, known := zones.OfAddress(d.Address); d.ZoneID >= 0 && (!known || id != d.ZoneID) {
				t.Errorf("%s is in zone %d, %t; want %d", d.Address, id, known, d.ZoneID)
			}
			isWhole := d.Root.Bus() == "0000:15" || d.Root.Bus() == "0000:97"
			if id, known := zones.OfRoot(d.Root); known != isWhole || known && id != d.ZoneID {
				t.Errorf("the root %s is in zone %d, %t", d.Root.Bus(), id, known)
			}
		}
	}
	if _, known := decoded.OfAddress(devices[7].Address); known {
		t.Error("a device with no zone has got one")
	}
}

func TestAListOfPCIRangesIsBounded(t *testing.T) {
	r := busyReport(2, 0)
	for i := range 2 * maxPCIEntries {
		r.PCI = append(r.PCI, PCIDevice{Address: PCIAddress(i), ZoneID: i % 2})
	}
	if got := mustDecode(t, new(Decoder), mustEncode(t, r)).PCI.Key; got != "" {
		t.Errorf("got %d bytes, want none", len(got))
	}
}

func TestABadPCIAttributeIsNamed(t *testing.T) {
	for _, value := range []string{"roots=15", "roots=", "addresses=0000:18:20.0", "addresses=0000:18:00.0-0000:17:00.0", "roots=" + strings.Repeat("0:0,", maxPCIEntries) + "0:0"} {
		obj := mustEncode(t, busyReport(2, 0))
		setAttribute(&obj.Zones[0].Attributes, attrPCI, value)
		if s, err := new(Decoder).Decode(obj); err != nil || !strings.Contains(s.Warning, attrPCI) {
			t.Errorf("%.40s: got %+v and the error %v", value, s, err)
		}
	}
}
