package nrt

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/model/numa"
)

// Decoder turns objects into snapshots, and gives identical nodes one Machine. The
// zero value is ready, and safe for concurrent use.
type Decoder struct {
	machines machineCache[machineKey]
	variants machineCache[variantKey]
}

// Decode reads an object of any publisher. It fails only if the standard part
// is malformed. If the numafit.io/ attributes are newer than this release,
// unreadable or stale, it uses the counts and says why in Snapshot.Warning.
func (d *Decoder) Decode(obj *v1alpha2.NodeResourceTopology) (*Snapshot, error) {
	zs, err := readZones(obj.Zones)
	if err != nil {
		return nil, err
	}

	s := &Snapshot{}
	if version, ours := attribute(obj.Attributes, attrFormat); ours {
		if err := d.decodeOurs(s, obj, zs, version); err != nil {
			*s = Snapshot{Warning: err.Error()}
		}
	}
	if s.Machine == nil {
		if err := d.decodeCounts(s, obj, zs); err != nil {
			return nil, err
		}
	}
	if !s.Machine.Settings().StaticCPU {
		s.unmanaged = zs.unmanaged()
	}
	for i, z := range zs {
		if z.count(resourceCPU).capacity > 0 {
			s.CPUZones |= numa.MaskOf(i)
		}
	}
	s.Fingerprint, s.FingerprintMethod = fingerprint(obj)
	s.Written = written(obj)
	return s, nil
}

func (d *Decoder) decodeCounts(s *Snapshot, obj *v1alpha2.NodeResourceTopology, zs zones) error {
	spec, free, err := zs.describeCounts(obj)
	if err != nil {
		return err
	}
	if oddity := zs.oddity(); oddity != nil && s.Warning == "" {
		s.Warning = oddity.Error()
	}
	s.Machine, err = d.machine(spec, nil)
	if err != nil {
		return err
	}
	s.State, err = s.Machine.NewState(free)
	return err
}

func (d *Decoder) decodeOurs(s *Snapshot, obj *v1alpha2.NodeResourceTopology, zs zones, version string) error {
	if version != strconv.Itoa(formatVersion) {
		return fmt.Errorf("%s is %s, and this release reads %d", attrFormat, quote(version), formatVersion)
	}
	if err := zs.oddity(); err != nil {
		return err
	}
	layouts, err := zs.layouts()
	if err != nil {
		return err
	}
	k := standardSettings(obj)
	if err := k.readManagers(obj.Attributes); err != nil {
		return err
	}
	config := k.read()
	spec, free, err := zs.describeOurs(obj, config.settingsFor(numa.Version{}))
	if err != nil {
		return err
	}

	if !spec.Settings.StaticCPU || !layouts.known() {
		layouts = nil
	} else if err := zs.readFreeCPUs(&free); err != nil {
		return err
	}
	s.Machine, err = d.machine(spec, layouts)
	if err != nil {
		return err
	}
	s.State, err = s.Machine.NewState(free)
	if err != nil {
		return err
	}
	s.origin = origin{machine: s.Machine, config: config}
	s.ConfigSource, s.SharedDevices = configSource(obj), sharedDevices(obj)
	s.PCI, err = zs.parsePCI()
	if err != nil {
		return err
	}

	var pods string
	pods, s.Exact = attribute(obj.Attributes, attrPods)
	if s.Exact {
		s.Pods, err = zs.parsePods(pods, s.Machine, devicesLost(obj))
		if err != nil {
			return fmt.Errorf("%s: %w", attrPods, err)
		}
	}
	return nil
}

// describeOurs adds the device pools and memory groups to the counts.
func (zs zones) describeOurs(obj *v1alpha2.NodeResourceTopology, settings numa.Settings) (numa.Spec, numa.Free, error) {
	spec, free := zs.describe(settings)

	devices, _ := attribute(obj.Attributes, attrDevices)
	pools, err := zs.parsePools(devices)
	if err == nil {
		err = zs.checkPools(pools)
	}
	if err != nil {
		return spec, free, fmt.Errorf("%s: %w", attrDevices, err)
	}
	lost := devicesLost(obj)
	for _, p := range pools {
		if lost {
			p.Healthy, p.free = 0, 0
		}
		spec.Devices = append(spec.Devices, p.DevicePool)
		free.Devices = append(free.Devices, numa.DeviceCount{Resource: p.Resource, Zones: p.Zones, Count: p.free})
	}

	for i, z := range zs {
		free.Zones[i].Cells = 1 << i // Left at zero, the model would guess the group.
		if group, found := attribute(z.raw.Attributes, attrMemoryGroup); found && spec.Settings.StaticMemory {
			if err := zs.parseMemoryGroup(group, &free.Zones[i]); err != nil {
				return spec, free, z.attributeError(attrMemoryGroup, err)
			}
		}
	}
	return spec, free, nil
}

func devicesLost(obj *v1alpha2.NodeResourceTopology) bool {
	value, _ := attribute(obj.Attributes, attrDevicesLost)
	return value == "true"
}

func (zs zones) parseMemoryGroup(record string, free *numa.ZoneFree) (err error) {
	free.Cells, free.Assignments = 0, -1
	for key, value := range fields(record) {
		switch key {
		case "zones":
			free.Cells, err = zs.parseMask(value)
		case "assignments":
			free.Assignments, err = parseCount(value)
		}
		if err != nil {
			return err
		}
	}
	if free.Cells == 0 || free.Assignments < 0 {
		return errors.New("a group needs zones and assignments")
	}
	return nil
}

// readFreeCPUs replaces the counts of free CPUs with their IDs.
func (zs zones) readFreeCPUs(free *numa.Free) (err error) {
	ids := make([]int, 0, 256)
	for i, z := range zs {
		before := len(ids)
		list, _ := attribute(z.raw.Attributes, attrFreeCPUs)
		ids, err = appendIDs(ids, list)
		if err != nil {
			return z.attributeError(attrFreeCPUs, err)
		}
		if n := len(ids) - before; n != free.Zones[i].CPUs {
			return z.attributeError(attrFreeCPUs, fmt.Errorf("lists %d CPUs, but %d are available", n, free.Zones[i].CPUs))
		}
		free.Zones[i].CPUs = 0
	}
	free.CPUs = cpuset.New(ids...)
	if free.CPUs.Size() != len(ids) {
		return fmt.Errorf("%s lists a CPU twice", attrFreeCPUs)
	}
	return nil
}

func (z *zone) attributeError(name string, err error) error {
	return fmt.Errorf("zone %s: %s: %w", zoneName(z.id), name, err)
}

func fingerprint(obj *v1alpha2.NodeResourceTopology) (value, method string) {
	value, _ = attribute(obj.Attributes, attrFingerprint)
	if value != "" {
		method, _ = attribute(obj.Attributes, attrFingerprintMethod)
	} else if annotation := obj.Annotations[annotationFingerprint]; annotation != "" {
		value, method = annotation, FingerprintAll // The annotation is older than the other method.
	}
	return strings.Clone(value), strings.Clone(method)
}

// written ignores managers that do not own the zones: a new label says nothing
// about how fresh the counts are.
func written(obj *v1alpha2.NodeResourceTopology) time.Time {
	var latest time.Time
	for _, entry := range obj.ManagedFields {
		ownsZones := entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:zones"`))
		if ownsZones && entry.Time != nil && entry.Time.After(latest) {
			latest = entry.Time.Time
		}
	}
	return latest
}
