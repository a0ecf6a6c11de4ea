package nrt

import (
	"slices"
	"strconv"
	"strings"

	"github.com/numafit/numafit/internal/model/numa"
)

// This file works out which feature gates are on in a kubelet. Its configuration
// shows only the gates that were set, so the rest follow from its version. The
// stages are those of pkg/features/kube_features.go.

// gate is a feature gate that bears on admission.
type gate int

const (
	allAlpha gate = iota
	allBeta
	podLevelResources
	podLevelResourceManagers
	resizeExclusiveCPUs
	resizeExclusiveMemory
	draExtendedResource
	numGates
)

// gateHistory gives the minor versions from which a gate is alpha (and acts on
// admission), beta, on by default and locked on. 0 means that it has not got there.
var gateHistory = [numGates]struct {
	name                           string
	alpha, beta, byDefault, locked int
}{
	allAlpha:                 {name: "AllAlpha"},
	allBeta:                  {name: "AllBeta"},
	podLevelResources:        {"PodLevelResources", 32, 34, 34, 38},
	podLevelResourceManagers: {"PodLevelResourceManagers", 36, 37, 0, 0},
	resizeExclusiveCPUs:      {"InPlacePodVerticalScalingExclusiveCPUs", 32, 0, 0, 0},
	resizeExclusiveMemory:    {"InPlacePodVerticalScalingExclusiveMemory", 34, 0, 0, 0},
	draExtendedResource:      {"DRAExtendedResource", 35, 36, 36, 37},
}

// gates holds what a kubelet's configuration says about each gate.
type gates [numGates]struct{ set, on bool }

func readGates(configured map[string]bool) (gs gates) {
	for g := range gs {
		gs[g].on, gs[g].set = configured[gateHistory[g].name]
	}
	return gs
}

// enabled reports whether a gate is on in the kubelet of a minor version.
func (gs *gates) enabled(g gate, minor int) bool {
	history := &gateHistory[g]
	reached := func(since int) bool { return since != 0 && minor >= since }
	group := allAlpha
	if reached(history.beta) {
		group = allBeta
	}
	switch {
	case !reached(history.alpha):
		return false
	case reached(history.locked):
		return true
	case gs[g].set:
		return gs[g].on
	case gs[group].set:
		return gs[group].on
	}
	return reached(history.byDefault)
}

// applyGates adjusts the version's features to the gates, and notes those that are not modelled.
func (s *settings) applyGates(minor int) {
	// Kubelets that pin such pods are older than the check that rejects them.
	s.Features.RejectsPodLevel = !s.Features.PinsPodLevel && !s.gates.enabled(podLevelResources, minor)
	s.Features.NoDRAExtendedResources = !s.gates.enabled(draExtendedResource, minor)

	note := func(g gate, managerIsOn bool, caution numa.Caution) {
		if managerIsOn && s.gates.enabled(g, minor) {
			s.unmodelled(gateHistory[g].name, "true", caution)
		}
	}
	note(podLevelResourceManagers, s.StaticCPU || s.StaticMemory, numa.CautionPodLevel)
	note(resizeExclusiveCPUs, s.StaticCPU, numa.CautionResize)
	note(resizeExclusiveMemory, s.StaticMemory, numa.CautionResize)
}

// relevantGates picks the gates worth publishing. Some distributions set
// hundreds, so it goes by words in the name, which lets through gates that
// only a later reader knows.
func relevantGates(configured map[string]bool) map[string]string {
	words := []string{"AllAlpha", "AllBeta", "CPU", "Device", "DRA", "HugePage", "Memory", "NUMA", "PodLevel", "TopologyManager"}
	relevant := map[string]string{}
	for name, on := range configured {
		if slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) }) {
			relevant[name] = strconv.FormatBool(on)
		}
	}
	return relevant
}
