package emulation

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	basecompatibility "k8s.io/component-base/compatibility"
	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"
)

const emulatedVersionFlag = "emulated-version"

var emulationInfo = metrics.NewGaugeVec(&metrics.GaugeOpts{
	Name:           "numafit_emulation_info",
	Help:           "Always 1, with the Kubernetes release that the scheduler acts as, whether DRA is on, and what chose the release.",
	StabilityLevel: metrics.ALPHA,
}, []string{"version", "dra", "chosen_by"})

// emulator holds what the command has found out before the scheduler is built.
type emulator struct {
	// server is nil if it was not asked, and the other fields are then unset too.
	server *server
	offer  offer
	choice choice
	// users has the gates that the user's own flags have decided.
	users sets.Set[featuregate.Feature]
}

// Follow has a scheduler's command follow its API server's release and features, unless it is
// given --emulated-version. The scheduler must be set up with the option that it returns.
func Follow(cmd *cobra.Command) app.Option {
	e := &emulator{}
	applyFlags := cmd.PersistentPreRunE
	cmd.PersistentPreRunE = func(cmd *cobra.Command, args []string) error {
		if needsServer(cmd.Flags()) {
			if err := e.followServer(cmd.Context(), cmd.Flags()); err != nil {
				return err
			}
		}
		if err := applyFlags(cmd, args); err != nil || e.server == nil {
			return err
		}
		return e.setGates(feature.DefaultMutableFeatureGate)
	}
	// An option runs once logging, metrics and signals are set up.
	return func(runtime.Registry) error {
		e.report()
		if e.server != nil {
			go e.exitOnChange(context.Background())
		}
		return nil
	}
}

// needsServer is false if the user has chosen the release, or if the command only prints something.
func needsServer(flags *pflag.FlagSet) bool {
	return !flags.Changed(emulatedVersionFlag) && flagValue(flags, "write-config-to") == "" && flagValue(flags, "version") == "false"
}

func flagValue(flags *pflag.FlagSet, name string) string { return flags.Lookup(name).Value.String() }

// followServer waits for the server's release, and sets --emulated-version to suit it.
func (e *emulator) followServer(ctx context.Context, flags *pflag.FlagSet) error {
	config, err := clientConfig(flags)
	if err != nil {
		return err
	}
	e.server, err = newServer(config)
	if err != nil {
		return err
	}
	e.offer, err = e.server.waitForOffer(ctx)
	if err != nil {
		return err
	}
	e.choice, err = choose(e.offer)
	if err != nil {
		return err
	}
	return flags.Set(emulatedVersionFlag, e.choice.version)
}

// clientConfig finds the API server as kube-scheduler does, where --config overrides --kubeconfig.
func clientConfig(flags *pflag.FlagSet) (*rest.Config, error) {
	kubeconfig := flagValue(flags, "kubeconfig")
	if path := flagValue(flags, "config"); path != "" {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		// The defaults are left out, since they depend on feature gates that are not set yet.
		object, kind, err := scheme.Codecs.UniversalDeserializer().Decode(data, nil, nil)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		config, ok := object.(*configv1.KubeSchedulerConfiguration)
		if !ok {
			return nil, fmt.Errorf("%s holds a %s, not a KubeSchedulerConfiguration", path, kind.Kind)
		}
		kubeconfig = config.ClientConnection.Kubeconfig
	}
	return clientcmd.BuildConfigFromFlags(flagValue(flags, "master"), kubeconfig)
}

// setGates brings the gates into line with the server, once the user's flags have been applied.
func (e *emulator) setGates(gates featuregate.MutableVersionedFeatureGate) error {
	if gates.Enabled(features.GenericWorkload) && e.offer.noPodGroups != nil {
		return fmt.Errorf("--feature-gates turns %s on, with which the scheduler would wait forever: %w", features.GenericWorkload, e.offer.noPodGroups)
	}
	e.users = usersGates(gates)
	e.choice = e.choice.without(e.users.Has)
	if e.choice.withoutDRA {
		return disable(gates, features.DynamicResourceAllocation)
	}
	on := map[string]bool{}
	for _, gate := range e.choice.gates {
		on[string(gate)] = true
	}
	return gates.SetFromMap(on)
}

// usersGates returns the gates that --feature-gates sets, by name or as AllAlpha or AllBeta.
func usersGates(gates featuregate.MutableVersionedFeatureGate) sets.Set[featuregate.Feature] {
	users := sets.New[featuregate.Feature]()
	for name, spec := range gates.GetAll() {
		if gates.ExplicitlySet(name) ||
			spec.PreRelease == featuregate.Alpha && gates.ExplicitlySet("AllAlpha") ||
			spec.PreRelease == featuregate.Beta && gates.ExplicitlySet("AllBeta") {
			users.Insert(name)
		}
	}
	return users
}

// disable turns a feature off together with those that depend on it, as the gates insist.
func disable(gates featuregate.MutableFeatureGate, root featuregate.Feature) error {
	dependencies := gates.Dependencies()
	off := map[string]bool{string(root): false}
	for pending := []featuregate.Feature{root}; len(pending) > 0; pending = pending[1:] {
		for name, needs := range dependencies {
			if slices.Contains(needs, pending[0]) && gates.Enabled(name) {
				off[string(name)] = false
				pending = append(pending, name)
			}
		}
	}
	return gates.SetFromMap(off)
}

// report logs and exports what is in effect.
func (e *emulator) report() {
	emulated := compatibility.DefaultComponentGlobalsRegistry.EffectiveVersionFor(basecompatibility.DefaultKubeComponent).EmulationVersion()
	dra := feature.DefaultFeatureGate.Enabled(features.DynamicResourceAllocation)
	chosenBy := "flag"
	if e.server != nil {
		chosenBy = "server"
		klog.InfoS("Following the API server's version", "apiServer", e.offer.release.String(), "emulatedVersion", emulated.String(), "dra", dra,
			"gatesTurnedOn", e.choice.gates)
		if err := e.offer.noPodGroups; err != nil && !errors.Is(err, errNotServed) && !e.users.Has(features.GenericWorkload) {
			klog.ErrorS(err, "Gangs are off until the scheduler can list PodGroups")
		}
	} else {
		klog.InfoS("Not following the API server's version", "emulatedVersion", emulated.String(), "dra", dra)
	}
	legacyregistry.MustRegister(emulationInfo)
	emulationInfo.WithLabelValues(emulated.String(), strconv.FormatBool(dra), chosenBy).Set(1)
}

// exitOnChange ends the scheduler once its choice no longer suits the server. Feature gates cannot
// change in a running process, so the new choice is left to the next one.
func (e *emulator) exitOnChange(ctx context.Context) {
	latest := e.server.waitForChange(ctx, func(o offer) bool { return e.choice.suits(o, e.users.Has) })
	switch {
	case latest == nil:
		return
	case latest.release.EqualTo(e.offer.release):
		klog.InfoS("Exiting, to be restarted with gangs turned on or off", "gangs", latest.noPodGroups == nil)
	default:
		klog.InfoS("Exiting, to be restarted for the API server's new version", "was", e.offer.release.String(), "now", latest.release.String())
	}
	// The signal is the only way to kube-scheduler's orderly shutdown, which hands over the lease.
	self, err := os.FindProcess(os.Getpid())
	if err == nil {
		err = self.Signal(syscall.SIGTERM)
	}
	if err != nil {
		klog.ErrorS(err, "Could not shut down in order")
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	}
}
