package numa

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// This file lists what differs between the kubelet's versions. The files that use a
// feature name the upstream functions. test/oracles runs each version's real code.

// Version is a kubelet's release, such as 1.33. No patch release is known to
// have changed a verdict. The zero value stands for the default, 1.37.
type Version struct{ Major, Minor int }

// The minor versions of Kubernetes 1 whose kubelets are modelled.
const (
	OldestMinor  = 32
	DefaultMinor = 37 // for a node whose version is not known
	NewestMinor  = 38
)

// ParseVersion reads a Node's status.nodeInfo.kubeletVersion, which may have a
// vendor's suffix, as in v1.33.4-eks-99d6cc0. If the text names no release, as
// with the v0.0.0-master of a private build, it returns the default and false.
func ParseVersion(kubeletVersion string) (Version, bool) {
	v, err := version.ParseGeneric(kubeletVersion)
	if err != nil || v.Major() == 0 {
		return Version{1, DefaultMinor}, false
	}
	const most = 1 << 16
	return Version{int(min(v.Major(), most)), int(min(v.Minor(), most))}, true
}

func (v Version) orDefault() Version { return cmp.Or(v, Version{1, DefaultMinor}) }

// String returns the version in the form 1.33.
func (v Version) String() string {
	v = v.orDefault()
	return fmt.Sprintf("%d.%d", v.Major, v.Minor)
}

// Rules returns the version whose rules the model applies to the kubelet: its own, or the nearest that is modelled.
func (v Version) Rules() Version {
	v = v.orDefault()
	if v.Major > 1 {
		return Version{1, NewestMinor}
	}
	return Version{1, min(max(v.Minor, OldestMinor), NewestMinor)}
}

// Modelled reports whether the model has this version's own rules.
func (v Version) Modelled() bool { return v.Rules() == v.orDefault() }

// Features are the ways in which a kubelet's admission differs from that of 1.37
// with its default gates, which is the zero value. The model looks at these, and
// never at a version number.
type Features struct {
	// PinsPodLevel gives exclusive CPUs and memory to the containers of a
	// Guaranteed pod that sets spec.resources. Later managers skip such a pod.
	PinsPodLevel bool
	// CacheRoundsDown has prefer-align-cpus-by-uncorecache look for whole cores
	// only, so that it cannot align an odd request on a machine with SMT.
	CacheRoundsDown bool
	// DeviceHintsOverAllZones lets a device's hints include zones that have no such device.
	DeviceHintsOverAllZones bool
	// SpreadKeepsShare has distribute-cpus-across-numa fail when one of its zones
	// lacks the equal share. Later kubelets lower the share.
	SpreadKeepsShare bool
	// SpreadIgnoresSockets has that option choose its zones alike with and without align-by-socket.
	SpreadIgnoresSockets bool

	// RejectsPodLevel rejects every pod that sets spec.resources: the gate PodLevelResources is off.
	RejectsPodLevel bool
	// NoDRAExtendedResources has the device manager allocate even those devices
	// that the pod's status assigns to DRA: the gate DRAExtendedResource is off.
	NoDRAExtendedResources bool

	// PodHintsAllMemory counts, in pod scope, the types of memory that only init containers or sidecars ask for.
	PodHintsAllMemory bool
	// SpreadCoversHint has distribute-cpus-across-numa use at least as many zones as the hint has.
	SpreadCoversHint bool
	// SpreadRepaired removes two faults from distribute-cpus-across-numa. The best
	// set of zones is not overwritten, and a remainder is counted in whole cores.
	SpreadRepaired bool
	// FreeByOwnSize takes a core or socket for free if all its own CPUs are, where
	// earlier kubelets compare its free CPUs with the machine's average size.
	FreeByOwnSize bool
	// WholeCachesFirst has prefer-align-cpus-by-uncorecache take every whole cache
	// that it can before a part of any, and list each cache once.
	WholeCachesFirst bool
	// OutOfResourceReasons has the CPU and memory managers reject with OutOfcpu
	// and OutOfmemory when they run out, and not with UnexpectedAdmissionError.
	OutOfResourceReasons bool
}

// Features returns those of the version's kubelet with its default gates.
func (v Version) Features() Features {
	minor := v.Rules().Minor
	return Features{
		PinsPodLevel:            minor <= 33,
		CacheRoundsDown:         minor <= 33,
		DeviceHintsOverAllZones: minor <= 35,
		NoDRAExtendedResources:  minor <= 35,
		SpreadKeepsShare:        minor <= 36,
		SpreadIgnoresSockets:    minor <= 36,

		PodHintsAllMemory:    minor >= 38,
		SpreadCoversHint:     minor >= 38,
		SpreadRepaired:       minor >= 38,
		FreeByOwnSize:        minor >= 38,
		WholeCachesFirst:     minor >= 38,
		OutOfResourceReasons: minor >= 38,
	}
}
