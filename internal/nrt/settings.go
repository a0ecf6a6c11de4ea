package nrt

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"

	"github.com/numafit/numafit/internal/model/numa"
)

const (
	cpuPolicyNone      = "none"
	cpuPolicyStatic    = "static"
	memoryPolicyNone   = "None"
	memoryPolicyStatic = "Static"

	optionMaxZones = "max-allowable-numa-nodes"
	maxScoreWeight = 100

	// maxUnmodelled bounds the list that goes into logs and messages.
	maxUnmodelled = 16
)

// Settings is SettingsFor a kubelet whose version is not known.
func (k *Kubelet) Settings() numa.Settings { return k.read().settingsFor(numa.Version{}) }

// SettingsFor returns what the model makes of the configuration, given the Node's
// status.nodeInfo.kubeletVersion. Whatever could change a verdict and is not
// modelled is named in Unmodelled.
func (k *Kubelet) SettingsFor(kubeletVersion string) numa.Settings {
	version, _ := numa.ParseVersion(kubeletVersion)
	return k.read().settingsFor(version)
}

// settings is a kubelet's configuration, as far as it can be read without knowing its version.
type settings struct {
	numa.Settings
	gates gates
}

func (k *Kubelet) read() settings {
	s := settings{gates: readGates(k.FeatureGates)}
	s.readTopologyManager(k)
	s.readCPUManager(k)
	s.readMemoryManager(k)
	s.limitUnmodelled()
	return s
}

// settingsFor completes the settings for one version.
func (s settings) settingsFor(version numa.Version) numa.Settings {
	s.Unmodelled = slices.Clone(s.Unmodelled)
	s.Version, s.Features = version, version.Features()
	if !version.Modelled() {
		s.unmodelled("kubeletVersion", version.String(), numa.CautionUnknown)
	}
	s.applyGates(version.Rules().Minor)
	s.limitUnmodelled()
	return s.Settings
}

func (s *settings) limitUnmodelled() {
	slices.Sort(s.Unmodelled)
	if len(s.Unmodelled) > maxUnmodelled {
		s.Unmodelled = slices.Clone(s.Unmodelled[:maxUnmodelled])
	}
}

func (s *settings) readTopologyManager(k *Kubelet) {
	s.Policy, s.Scope = numa.PolicyNone, numa.ScopeContainer
	switch policy := numa.Policy(k.TopologyPolicy); policy {
	case "", numa.PolicyNone:
		return // The kubelet ignores the scope and the options.
	case numa.PolicyBestEffort, numa.PolicyRestricted, numa.PolicySingleNUMANode:
		s.Policy = numa.Policy(strings.Clone(k.TopologyPolicy))
	default:
		s.Policy = numa.PolicySingleNUMANode
		s.unmodelled(attrPolicy, k.TopologyPolicy, numa.CautionUnknown)
	}
	switch numa.Scope(k.TopologyScope) {
	case "", numa.ScopeContainer:
	case numa.ScopePod:
		s.Scope = numa.ScopePod
	default:
		s.Scope = numa.ScopePod
		s.unmodelled(attrScope, k.TopologyScope, numa.CautionUnknown)
	}
	for name, value := range k.TopologyOptions {
		switch name {
		case "prefer-closest-numa-nodes":
			s.PreferClosest = s.enabled(name, value)
		case "numa-allocation-strategy":
			s.readStrategy(name, value)
		case "numa-score-weights":
			var ok bool
			if s.ScoreWeights, ok = parseScoreWeights(value); !ok {
				s.unknownOption(name, value)
			}
		case optionMaxZones: // It only decides whether the kubelet starts.
		default:
			s.unknownOption(name, value)
		}
	}
}

func (s *settings) readStrategy(name, value string) {
	switch strategy := numa.Strategy(value); {
	case strategy == numa.StrategyMostAllocated || strategy == numa.StrategyLeastAllocated:
		s.Strategy = cmp.Or(s.Strategy, numa.Strategy(strings.Clone(value))) // An unknown option may have come first.
	case value != "none":
		s.unknownOption(name, value)
	}
}

// parseScoreWeights reads the value of numa-score-weights, such as cpu=3,nvidia.com/gpu=1.
func parseScoreWeights(value string) (weights map[string]int, ok bool) {
	for entry := range strings.SplitSeq(value, ",") {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		name, number, _ := strings.Cut(entry, "=")
		name = strings.Clone(strings.TrimSpace(name))
		weight, err := strconv.Atoi(strings.TrimSpace(number))
		if _, repeated := weights[name]; err != nil || name == "" || repeated || weight < 0 || weight > maxScoreWeight {
			return nil, false
		}
		if weights == nil {
			weights = map[string]int{}
		}
		weights[name] = weight
	}
	return weights, true
}

func (s *settings) readCPUManager(k *Kubelet) {
	if k.CPUPolicy == "" || k.CPUPolicy == cpuPolicyNone {
		return
	}
	s.StaticCPU = true
	if k.CPUPolicy != cpuPolicyStatic {
		s.unmodelled("cpuManagerPolicy", k.CPUPolicy, numa.CautionUnknown)
	}
	for name, value := range k.CPUOptions {
		switch name {
		case "full-pcpus-only":
			s.FullPCPUsOnly = s.enabled(name, value)
		case "distribute-cpus-across-numa":
			s.DistributeAcrossNUMA = s.enabled(name, value)
		case "prefer-align-cpus-by-uncorecache":
			s.AlignByUncoreCache = s.enabled(name, value)
		case "strict-cpu-reservation": // It changes only the shared pool.
		case "align-by-socket":
			s.AlignBySocket = s.enabled(name, value)
		case "distribute-cpus-across-cores":
			if s.enabled(name, value) {
				s.unmodelled(name, "true", numa.CautionCPUs)
			}
		default:
			// Even "false" may differ from the default of an option we have never seen.
			s.unknownOption(name, value)
		}
	}
}

func (s *settings) readMemoryManager(k *Kubelet) {
	if k.MemoryPolicy == "" || k.MemoryPolicy == memoryPolicyNone {
		return
	}
	s.StaticMemory = true
	if k.MemoryPolicy != memoryPolicyStatic {
		s.unmodelled("memoryManagerPolicy", k.MemoryPolicy, numa.CautionUnknown)
	}
}

// enabled reads a boolean option as the kubelet does.
func (s *settings) enabled(name, value string) bool {
	on, err := strconv.ParseBool(value)
	if err != nil {
		s.unmodelled(name, value, numa.CautionUnknown)
	}
	return on
}

// unknownOption notes an option that may draw a pod to any zone that suits it.
func (s *settings) unknownOption(name, value string) {
	s.unmodelled(name, value, numa.CautionUnknown)
	s.Strategy = numa.StrategyUnknown
}

func (s *settings) unmodelled(name, value string, caution numa.Caution) {
	s.Caution |= caution
	s.Unmodelled = append(s.Unmodelled, strings.ReplaceAll(quote(name+"="+value), `"`, ""))
}

// deprecatedPolicy is a value of the topologyPolicies field with its meaning.
type deprecatedPolicy struct {
	name   v1alpha2.TopologyManagerPolicy
	policy numa.Policy
	scope  numa.Scope
}

var deprecatedPolicies = [...]deprecatedPolicy{
	{v1alpha2.None, numa.PolicyNone, numa.ScopeContainer},
	{v1alpha2.SingleNUMANodeContainerLevel, numa.PolicySingleNUMANode, numa.ScopeContainer},
	{v1alpha2.SingleNUMANodePodLevel, numa.PolicySingleNUMANode, numa.ScopePod},
	{v1alpha2.RestrictedContainerLevel, numa.PolicyRestricted, numa.ScopeContainer},
	{v1alpha2.RestrictedPodLevel, numa.PolicyRestricted, numa.ScopePod},
	{v1alpha2.Restricted, numa.PolicyRestricted, numa.ScopeContainer},
	{v1alpha2.BestEffortContainerLevel, numa.PolicyBestEffort, numa.ScopeContainer},
	{v1alpha2.BestEffortPodLevel, numa.PolicyBestEffort, numa.ScopePod},
	{v1alpha2.BestEffort, numa.PolicyBestEffort, numa.ScopeContainer},
}

// standardSettings reads the policy and scope. Each attribute wins over the
// deprecated field, which RTE leaves behind when it takes over from NFD.
func standardSettings(obj *v1alpha2.NodeResourceTopology) Kubelet {
	var k Kubelet
	if len(obj.TopologyPolicies) > 0 {
		k.TopologyPolicy = obj.TopologyPolicies[0] // If unknown, it ends up unmodelled.
		for _, p := range deprecatedPolicies {
			if string(p.name) == obj.TopologyPolicies[0] {
				k.TopologyPolicy, k.TopologyScope = string(p.policy), string(p.scope)
			}
		}
	}
	if policy, _ := attribute(obj.Attributes, attrPolicy); policy != "" {
		k.TopologyPolicy = policy
	}
	if scope, _ := attribute(obj.Attributes, attrScope); scope != "" {
		k.TopologyScope = scope
	}
	return k
}

// readManagers adds the settings that only our attributes give.
func (k *Kubelet) readManagers(attrs v1alpha2.AttributeList) (err error) {
	k.CPUPolicy, _ = attribute(attrs, attrCPUPolicy)
	if k.CPUPolicy == "" {
		return fmt.Errorf("%s is missing", attrCPUPolicy)
	}
	k.MemoryPolicy, _ = attribute(attrs, attrMemoryPolicy)
	if k.MemoryPolicy == "" {
		return fmt.Errorf("%s is missing", attrMemoryPolicy)
	}
	k.CPUOptions, err = readOptions(attrs, attrCPUOptions)
	if err != nil {
		return err
	}
	k.TopologyOptions, err = readOptions(attrs, attrTopologyOptions)
	if err != nil {
		return err
	}
	gates, err := readOptions(attrs, attrFeatureGates)
	if err != nil {
		return err
	}
	k.FeatureGates = make(map[string]bool, len(gates))
	for name, value := range gates {
		k.FeatureGates[name], err = strconv.ParseBool(value)
		if err != nil {
			return fmt.Errorf("%s: %s is neither true nor false", attrFeatureGates, quote(name))
		}
	}
	return nil
}

func readOptions(attrs v1alpha2.AttributeList, name string) (map[string]string, error) {
	value, _ := attribute(attrs, name)
	options, err := parseOptions(value)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return options, nil
}

func attribute(attrs v1alpha2.AttributeList, name string) (value string, found bool) {
	for i := range attrs {
		if attrs[i].Name == name {
			return attrs[i].Value, true
		}
	}
	return "", false
}
