package differential

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/test/differential/gen"
)

// The tests here hold the model against another version's managers. test/oracles/run.sh runs them.

var oracleAdmissions = flag.Int("oracle.admissions", 50_000, "how many admissions to compare with the oracle")

func TestOracleAdmissions(t *testing.T) {
	o := startOracle(t)
	answers := newRecorder(t, o.version)
	start := func(t testingT, machine kubelet.Machine, config kubelet.Config) *twin {
		tw := o.newTwin(t, machine, config)
		tw.answers = answers
		return tw
	}
	t.Run("examples", func(t *testing.T) { checkExamples(t, start, o.version) })
	t.Run("crashes", func(t *testing.T) { checkCrashes(t, start, o.version) })
	t.Run("stalls", func(t *testing.T) { checkStalls(t, o.newTwin, o.version) })

	covered := coverage{}
	seed := flag.Lookup("rapid.seed").Value
	first := seed.String()
	t.Cleanup(func() { _ = seed.Set(first) })
	for round, _ := strconv.Atoi(first); covered["step: admission"] < *oracleAdmissions; round++ {
		// rapid derives a run's seeds by counting up from the first, so the rounds start far apart.
		if err := seed.Set(strconv.Itoa(round << 32)); err != nil {
			t.Fatal(err)
		}
		check(t, 100, 100, func(t *rapid.T) {
			node := gen.WithZonelessDevices(t, gen.Nodes().Draw(t, "node"))
			node.Config.FeatureGates = drawGates(t, o.version)
			node = gen.WithAlphaOptions(t, node, o.version.Minor)
			drive(t, start(t, node.Machine, node.Config), node, covered)
		})
	}
	t.Logf("Kubernetes %s: no difference in %d admissions\n%s", o.version, covered["step: admission"], covered)
	for _, name := range required(o.version) {
		// A short run cannot be expected to meet everything.
		if covered[name] == 0 && *oracleAdmissions >= 5000 {
			t.Errorf("%q never came up", name)
		}
	}
}

// drawGates now and then changes a modelled gate that the version lets one change.
func drawGates(t *rapid.T, version numa.Version) map[string]bool {
	switch minor, choice := version.Minor, draw(t, "gates", 12); {
	case choice == 11 && minor <= 33:
		return map[string]bool{"PodLevelResources": true}
	case choice == 11 && minor <= 37:
		// The kubelet does not start unless the gate that depends on it is off too.
		return map[string]bool{"PodLevelResources": false, "InPlacePodLevelResourcesVerticalScaling": false}
	case choice == 10 && (minor == 35 || minor == 36):
		return map[string]bool{"DRAExtendedResource": minor == 35}
	}
	return nil
}

// TestOracleCPUChoice is TestCPUChoiceMatchesKubelet for an oracle. The CPUs that are taken are reserved ones here.
func TestOracleCPUChoice(t *testing.T) {
	o := startOracle(t)
	check(t, *oracleAdmissions/10, *oracleAdmissions, func(t *rapid.T) {
		c := drawCPUCase(t)
		m, v := c.predict(t, o.version.Features(), c.taken)
		k, err := o.boot(t, c.info, kubelet.Config{CPUPolicy: kubelet.CPUStatic, CPUOptions: c.options, ReservedCPUs: c.taken})
		if err != nil {
			t.Fatal(err)
		}
		defer k.Close()
		if result := k.Admit(c.pod); result.Reason != v.Refusal.KubeletReason() {
			t.Fatalf("the kubelet says %+v, and the model %s\n%v", result, v.Refusal.Rule, c.layout.CPUDetails)
		}
		if want := k.Holdings(c.pod)[0].CPUs.Difference(c.taken); v.Admitted() {
			if got := m.Allocation(&v.Outcomes[0].Holding).CPUs; !got.Equals(want) {
				t.Fatalf("of %s the kubelet takes %s, and the model %s\n%v", c.free(), want, got, c.layout.CPUDetails)
			}
		}
	})
}

// TestOracleGates checks the defaults and stages that the decoder assumes for each gate.
func TestOracleGates(t *testing.T) {
	o := startOracle(t)
	machine, _ := kubelet.Simple(2)
	for _, configured := range []map[string]bool{nil, {"AllAlpha": true, "AllBeta": true}, {"AllBeta": true}, {"AllBeta": false}} {
		t.Run(fmt.Sprint(configured), func(t *testing.T) {
			k, err := o.boot(t, machine.Info(), kubelet.Config{FeatureGates: configured})
			if err != nil {
				t.Fatal(err)
			}
			defer k.Close()
			on := k.last.Gates
			s := (&nrt.Kubelet{CPUPolicy: kubelet.CPUStatic, MemoryPolicy: kubelet.MemoryStatic, FeatureGates: configured}).SettingsFor(o.version.String())
			for _, name := range []string{"PodLevelResourceManagers", "InPlacePodVerticalScalingExclusiveCPUs", "InPlacePodVerticalScalingExclusiveMemory"} {
				if slices.Contains(s.Unmodelled, name+"=true") != on[name] {
					t.Errorf("%s is %t in the kubelet, and the unmodelled settings are %q", name, on[name], s.Unmodelled)
				}
			}
			if f := s.Features; f.NoDRAExtendedResources == on["DRAExtendedResource"] || !f.PinsPodLevel && f.RejectsPodLevel == on["PodLevelResources"] {
				t.Errorf("DRAExtendedResource is %t and PodLevelResources %t, but the features are %+v", on["DRAExtendedResource"], on["PodLevelResources"], f)
			}
		})
	}
}
