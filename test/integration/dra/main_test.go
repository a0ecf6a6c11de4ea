// Package dra tests from outside that the scheduler keeps claimed devices in the zones of a pod's CPUs:
// with a real API server, the real claim controller, the real nrt-updater and the real CPU manager.
//
// Left to itself the allocator takes the first free device, and the kubelet the lowest zone with room.
// So most pods here are too large for zone 0, whose devices come first.
package dra

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// object is a part of a configuration file.
type object = map[string]any

// A pod with none of these options goes to the shipped profile, whose alignment is the default, Prefer.
var (
	require = pods.Scheduler("require")
	ignore  = pods.Scheduler("ignore")
	stock   = pods.Scheduler("default-scheduler")
	// ownAttribute requires alignment, and reads only the attribute of ownDriver.
	ownAttribute = pods.Scheduler("own-attribute")
	annotated    = pods.Annotation("numafit.io/alignment", "single-numa-node")
	prefer       = func(*v1.Pod) {}
	high         = pods.PriorityClass("high")
)

var (
	gpu       = claims.GPU
	nic       = claims.Driver{Name: "nic.example.org", Bus: 1}
	ownDriver = claims.Driver{Name: "own.example.org"}.Publishing("example.org/numaDomain")
	channels  = claims.Driver{Name: "compute-domain.nvidia.com", Attributes: []resourceapi.QualifiedName{}}
)

func TestClaims(t *testing.T) {
	run(t, sandbox.Options{EmulatedVersion: "1.37"},
		aTemplateAndAClaimAreAligned, anExtendedResourceIsAligned, aGPUAndANICAreAligned, containersGetTheDevicesOfTheirOwnZones,
		aPoolMayHaveASliceForEachDevice, anInitContainerSharesTheAppsDevice, pinnedMemoryAloneDrawsTheDevice, aWidePodGetsDevicesInItsZones,
		aNodeFreshFromMigrationIsUsed, olderAttributesAreRead, theAttributesAreAnArg, aDeviceWithNoZoneIsNotHeldAgainstAPod,
		aClassIsRequestedWithNoLimit,

		pciAddressesAreEnough, aGPUIsPairedWithItsNIC, theNearestZoneStandsIn, aZoneWithNoCPUsGoesWithTheNearest,
		aStrictPodIsToldOfAnUnknownZone,

		anUnpinnedPodsDevicesAreTogether, anUnpinnedPodPrefersANodeThatAligns, anUnpinnedPodMayInsist, aPluginsDeviceDrawsTheClaimedOnes,

		theDefaultPrefersANodeThatAligns, theDefaultPlacesWhatTheStockSchedulerPlaces, theDefaultStrandsNoDevice, requireStrandsDevices,
		ignoreLeavesClaimsAlone, placementsAreCounted, aSharedClaimDrawsItsPods,

		sharedCountersAreKept, aPrioritizedListKeepsItsOrder, taintsAreKept, allDevicesAreAllocated, adminAccessIsKept, constraintsAreKept,
		sharedCapacityIsKept,

		aChangeOfZonesWakes, aFreedDeviceWakes, aNewDeviceWakes, aRemovedTaintWakes,
		aBurstOnAPausedNodeIsAligned, aLaterPodCannotSpoilAStrictOne, aNewSchedulerKeepsThePromise,

		preemptionFreesTheZoneOfTheDevice, preemptionEvictsNobodyInVain, theDefaultEvictsNobodyForAlignment,
		aNomineesOwnProfileDecides, anUnpinnedPodEvictsOnlyForRoom,

		claimsArePackedOntoWholeNodes, aShortNodeDoesNotStopAStrictPod, aSelectorMayNameASlicesNode)
}

// 1.34 is the first release with DRA. Its default features have no device taints, counters or extended resources.
func TestClaimsOn134(t *testing.T) {
	run(t, sandbox.Options{EmulatedVersion: "1.34"},
		aTemplateAndAClaimAreAligned, aGPUAndANICAreAligned, theDefaultPrefersANodeThatAligns, aPrioritizedListKeepsItsOrder,
		aFreedDeviceWakes, placementsAreCounted)
}

func TestClaimsOfGangs(t *testing.T) {
	run(t, sandbox.WithPodGroups(), aGangIsAligned, aStrictGangWaitsForAlignment, aStrictGangEvictsEnough,
		aStrictGangEvictsNoMoreThanItNeeds, aGangSharesAClaim, aSharedClaimMayComeBeforeAMembersOwn, aGangCountsBeforeItSearches,
		anUnpinnedGangIsAligned)
}

// prepare starts a cluster with the claim controller, the device classes and the priority class.
func prepare(t *testing.T, o sandbox.Options) *harness.Harness {
	h := harness.Own(t, o)
	h.Adopt(h.StartControllers())
	_, err := h.Client.SchedulingV1().PriorityClasses().Create(t.Context(),
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "high"}, Value: 1000}, metav1.CreateOptions{})
	h.Must(err)
	for _, driver := range []claims.Driver{gpu, nic, ownDriver, channels} {
		_, err := h.Client.ResourceV1().DeviceClasses().Create(t.Context(), driver.Class(), metav1.CreateOptions{})
		h.Must(err)
	}
	return h
}

// run starts a cluster and runs the cases on it one at a time, so that metrics are exact and no stray
// event makes up for a lost wake-up. Each case is a subtest with the name of its function.
func run(t *testing.T, o sandbox.Options, cases ...func(*cluster)) {
	t.Parallel()
	h := prepare(t, o)
	scheduler := h.StartScheduler(sandbox.SchedulerOptions{StockProfile: true, Edit: func(config object) {
		config["clientConnection"].(object)["qps"] = 1000
		config["profiles"] = append(config["profiles"].([]any),
			profile("require", object{"alignment": "Require"}),
			profile("ignore", object{"alignment": "Ignore"}),
			profile("own-attribute", object{"alignment": "Require", "zoneAttributes": ownDriver.Attributes}))
	}})

	for i, test := range cases {
		name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
		t.Run(name[strings.LastIndex(name, ".")+1:], func(t *testing.T) {
			c := &cluster{Harness: harness.Attach(t, h.Cluster), scheduler: scheduler, nodes: map[string]*sandbox.Node{}}
			// The plugin's own fallbacks come after 30 s, and must not pass for a wake-up.
			c.Namespace, c.Timeout = fmt.Sprint("case-", i), 25*time.Second
			_, err := c.Client.CoreV1().Namespaces().Create(t.Context(), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{
				Name: c.Namespace, Labels: map[string]string{"resource.kubernetes.io/admin-access": "true"},
			}}, metav1.CreateOptions{})
			c.Must(err)
			defer c.finish()
			test(c)
		})
	}
}

func profile(name string, claimArgs object) object {
	return harness.Profile(name, object{"claims": claimArgs})
}

// finish holds what every case promises: no kubelet rejected a pod, and no wake-up was lost. It then removes the pods.
func (c *cluster) finish() {
	c.T.Helper()
	defer func() {
		c.Must(c.Client.CoreV1().Pods(c.Namespace).DeleteCollection(context.Background(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
	}()
	for _, pod := range c.pods() {
		if sandbox.Rejected(&pod) {
			c.T.Errorf("the kubelet rejected %s: %s", pod.Name, pod.Status.Message)
		}
	}
	if got := c.Metric(c.scheduler, "scheduler_pod_scheduled_after_flush_total"); got != 0 {
		c.T.Errorf("a timer rescued %v pods from a lost wake-up", got)
	}
}
