package sysfs

import (
	"fmt"
	"io/fs"
	"path"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func TestReadPCI(t *testing.T) {
	sys := fstest.MapFS{}
	if devices, err := ReadPCI(sys); devices != nil || err != nil {
		t.Errorf("a kernel without PCI gives %v and the error %v", devices, err)
	}
	for dir, zone := range map[string]string{
		"pci0000:15/0000:15:01.0/0000:18:00.0":                          "0",
		"pci0000:00/0000:00:1f.0":                                       "-1",
		"pci0000:97/0000:97:00.5/pci10000:00/10000:00:02.0":             "1", // behind Intel's VMD
		"LNXSYSTM:00/LNXSYBUS:00/VMBUS:01/abcd/pci0001:00/0001:00:00.0": "1",
		"pci0000:15/0000:15:01.0/0000:18:00.1":                          "", // gone since the listing
	} {
		sys[path.Join(pciDir, path.Base(dir))] = &fstest.MapFile{Data: []byte("../../../devices/" + dir), Mode: fs.ModeSymlink}
		if zone != "" {
			sys["devices/"+dir+"/numa_node"] = &fstest.MapFile{Data: []byte(zone + "\n")}
		}
	}
	devices, err := ReadPCI(sys)
	var got []string
	for _, d := range devices {
		got = append(got, fmt.Sprint(d.Address, " ", d.Root.Bus(), " ", d.ZoneID))
	}
	want := []string{"0000:00:1f.0 0000:00 -1", "0000:18:00.0 0000:15 0", "0001:00:00.0 0001:00 1", "10000:00:02.0 0000:97 1"}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("got the error %v, and devices (-want +got):\n%s", err, diff)
	}
}
