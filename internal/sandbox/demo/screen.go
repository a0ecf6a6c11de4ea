package demo

import (
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/cli/zonebars"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

type screen struct {
	zonebars.Painter
	out io.Writer
}

// printf ignores a reader that has gone away: the cluster must still be shut down in order.
func (s screen) printf(format string, args ...any) { _, _ = fmt.Fprintf(s.out, format, args...) }

func (s screen) step(what string, start func() error) error {
	s.printf("Starting %s ... ", what)
	began := time.Now()
	if err := start(); err != nil {
		s.printf("\n")
		return err
	}
	s.printf("%s\n", s.Paint(zonebars.Dim, fmt.Sprintf("%.1f s", time.Since(began).Seconds())))
	return nil
}

// progress shows a line that the next output overwrites, on a terminal only.
func (s screen) progress(text string) {
	if s.Colour {
		s.printf("\x1b[K%s\r", text)
	}
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// zonesOf reads the nodes' zones from their kubelets, so that the picture owes nothing to numafit.
func zonesOf(nodes []*sandbox.Node) []zonebars.Zone {
	var zones []zonebars.Zone
	for _, node := range nodes {
		for i, z := range node.Machine.Zones {
			name := node.Name
			if i > 0 {
				name = fmt.Sprintf("%*s", len(name), "")
			}
			zones = append(zones, zonebars.Zone{
				Name: fmt.Sprintf("%s  zone %d", name, z.ID),
				Bars: []zonebars.Bar{cpuBar(node.Kubelet, z.ID), gpuBar(node.Kubelet, z.ID)},
			})
		}
	}
	return zones
}

func cpuBar(k *kubelet.Kubelet, zone int) zonebars.Bar {
	all := cpuset.New()
	for _, core := range k.Machine().Cores() {
		if core.Zone == zone {
			all = all.Union(cpuset.New(core.Threads...))
		}
	}
	allocatable, free := all.Intersection(k.AllocatableCPUs()).Size(), all.Intersection(k.FreeCPUs()).Size()
	return zonebars.Bar{Resource: "cpu", Unavailable: int64(all.Size() - allocatable), Used: int64(allocatable - free), Free: int64(free)}
}

func gpuBar(k *kubelet.Kubelet, zone int) zonebars.Bar {
	inZone := func(devices []kubelet.Device) (n int64) {
		for _, d := range devices {
			if slices.Contains(d.Zones, zone) {
				n++
			}
		}
		return n
	}
	free := inZone(k.FreeDevices())
	return zonebars.Bar{Resource: "gpu", Used: inZone(k.Machine().Devices) - free, Free: free}
}
