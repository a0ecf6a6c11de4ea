package nrt

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/numafit/numafit/internal/model/numa"
)

type options = map[string]string

func TestSettings(t *testing.T) {
	got := (&Kubelet{
		TopologyPolicy: "best-effort", TopologyScope: "pod", CPUPolicy: "static", MemoryPolicy: "Static",
		TopologyOptions: options{"prefer-closest-numa-nodes": "1", "max-allowable-numa-nodes": "34"},
		CPUOptions: options{
			"full-pcpus-only": "false", "distribute-cpus-across-numa": "True",
			"prefer-align-cpus-by-uncorecache": "true", "strict-cpu-reservation": "true",
		},
	}).Settings()
	want := numa.Settings{
		Policy: numa.PolicyBestEffort, Scope: numa.ScopePod, PreferClosest: true,
		StaticCPU: true, StaticMemory: true, DistributeAcrossNUMA: true, AlignByUncoreCache: true,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("settings (-want +got):\n%s", diff)
	}
}

func TestUnmodelledSettings(t *testing.T) {
	cpu := func(o options) Kubelet { return Kubelet{CPUPolicy: "static", CPUOptions: o} }
	topology := func(o options) Kubelet { return Kubelet{TopologyPolicy: "restricted", TopologyOptions: o} }
	gates := func(g map[string]bool) Kubelet { return Kubelet{MemoryPolicy: "Static", FeatureGates: g} }
	for _, tc := range []struct {
		name    string
		kubelet Kubelet
		want    []string
	}{
		{"the defaults", Kubelet{}, nil},
		{"alpha options", cpu(options{"distribute-cpus-across-cores": "1", "align-by-socket": "true"}), []string{"distribute-cpus-across-cores=true"}},
		{"an alpha option that is off", cpu(options{"align-by-socket": "false"}), nil},
		{"an unknown option", cpu(options{"later": "false"}), []string{"later=false"}},
		{"a value that is no boolean", cpu(options{"full-pcpus-only": "yes"}), []string{"full-pcpus-only=yes"}},
		{"a strategy", topology(options{"numa-allocation-strategy": "none", "numa-score-weights": " cpu = 3,,"}), nil},
		{"an unknown strategy", topology(options{"numa-allocation-strategy": "unknown"}), []string{"numa-allocation-strategy=unknown"}},
		{"a weight out of range", topology(options{"numa-score-weights": "cpu=101"}), []string{"numa-score-weights=cpu=101"}},
		{"an unknown topology option", topology(options{"later": "1"}), []string{"later=1"}},
		{"options of managers that are off", Kubelet{CPUOptions: options{"later": "1"}, TopologyOptions: options{"later": "1"}}, nil},
		{"unknown policies", Kubelet{TopologyPolicy: "a", TopologyScope: "b", CPUPolicy: "c", MemoryPolicy: "d"},
			[]string{"cpuManagerPolicy=c", "memoryManagerPolicy=d", "topologyManagerPolicy=a", "topologyManagerScope=b"}},
		{"pod-level managers", gates(map[string]bool{"PodLevelResourceManagers": true}), []string{"PodLevelResourceManagers=true"}},
		{"no pod-level resources, which is modelled", gates(map[string]bool{"PodLevelResources": false}), nil},
		{"every beta gate", gates(map[string]bool{"AllBeta": true}), []string{"PodLevelResourceManagers=true"}},
		{"every beta gate but one", gates(map[string]bool{"AllBeta": true, "PodLevelResourceManagers": false}), nil},
		{"a gate of managers that are off", Kubelet{FeatureGates: map[string]bool{"PodLevelResourceManagers": true}}, nil},
	} {
		if got := tc.kubelet.Settings().Unmodelled; !slices.Equal(got, tc.want) {
			t.Errorf("%s: unmodelled = %q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestAttributesWinOverTopologyPolicies(t *testing.T) {
	for _, tc := range []struct {
		deprecated, policy, scope string
		wantPolicy                numa.Policy
		wantScope                 numa.Scope
	}{
		{"", "", "", numa.PolicyNone, numa.ScopeContainer},
		{"None", "", "", numa.PolicyNone, numa.ScopeContainer},
		{"SingleNUMANodePodLevel", "", "", numa.PolicySingleNUMANode, numa.ScopePod},
		{"Restricted", "", "", numa.PolicyRestricted, numa.ScopeContainer},
		{"BestEffortPodLevel", "restricted", "", numa.PolicyRestricted, numa.ScopePod},
		{"SingleNUMANodePodLevel", "", "container", numa.PolicySingleNUMANode, numa.ScopeContainer},
		{"Unheard", "best-effort", "pod", numa.PolicyBestEffort, numa.ScopePod},
	} {
		obj := foreign(tc.policy, zoneOf("node-0", "cpu 8 8 8"))
		setAttribute(&obj.Attributes, attrScope, tc.scope)
		if tc.deprecated != "" {
			obj.TopologyPolicies = []string{tc.deprecated}
		}
		got := mustDecode(t, new(Decoder), obj).Machine.Spec().Settings
		if got.Policy != tc.wantPolicy || got.Scope != tc.wantScope || len(got.Unmodelled) > 0 {
			t.Errorf("%+v: settings = %+v", tc, got)
		}
	}
}
