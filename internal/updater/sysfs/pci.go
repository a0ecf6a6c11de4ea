package sysfs

import (
	"errors"
	"io/fs"
	"path"
	"strings"

	"github.com/numafit/numafit/internal/nrt"
)

// pciDir has a link to each PCI device. Not every root is right under /sys/devices: Hyper-V's are not.
const pciDir = "bus/pci/devices"

// ReadPCI lists the PCI devices in a tree whose root stands for /sys. A kernel without PCI has none.
func ReadPCI(sys fs.FS) ([]nrt.PCIDevice, error) {
	entries, err := fs.ReadDir(sys, pciDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var devices []nrt.PCIDevice
	for _, entry := range entries {
		link := path.Join(pciDir, entry.Name())
		address, isAddress := nrt.ParsePCIAddress(entry.Name())
		// A virtual function can go at any moment.
		target, _ := fs.ReadLink(sys, link)
		root, hasRoot := rootOf(target)
		zone, err := reader{sys}.number(path.Join(link, "numa_node"))
		if isAddress && hasRoot && err == nil {
			devices = append(devices, nrt.PCIDevice{Address: address, Root: root, ZoneID: zone})
		}
	}
	return devices, nil
}

// rootOf returns the outermost root on a device's path, which is the one that DRA drivers publish.
func rootOf(devicePath string) (nrt.PCIAddress, bool) {
	for name := range strings.SplitSeq(devicePath, "/") {
		if root, ok := nrt.ParsePCIRoot(name); ok {
			return root, true
		}
	}
	return 0, false
}
