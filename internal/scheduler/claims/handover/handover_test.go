package handover_test

import (
	"errors"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	slicetracker "k8s.io/dynamic-resource-allocation/resourceslice/tracker"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/klog/v2"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
	"k8s.io/kubernetes/pkg/scheduler/util/assumecache"

	"github.com/numafit/numafit/internal/fit/dra"
	"github.com/numafit/numafit/internal/scheduler/claims/handover"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// This pins what the package assumes of the stock plugin: that an instance acts on
// the state that another one left, in Reserve, PreBind and Unreserve.
func TestTheStockPluginActsOnTheReplacedChoice(t *testing.T) {
	ctx := t.Context()
	slice := &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: "slice"}, Spec: resourceapi.ResourceSliceSpec{
		Driver: "gpu.example.com", NodeName: new("node"), Pool: resourceapi.ResourcePool{Name: "pool", ResourceSliceCount: 1},
		Devices: []resourceapi.Device{{Name: "first"}, {Name: "second"}},
	}}
	claim := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: "claim", Namespace: "default", UID: "claim", ResourceVersion: "1"}}
	claim.Spec.Devices.Requests = []resourceapi.DeviceRequest{
		{Name: "gpu", Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: "gpu", AllocationMode: "ExactCount", Count: 1}},
	}
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "pod", Namespace: "default", UID: "pod"}}
	pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &claim.Name}}
	node := framework.NewNodeInfo()
	node.SetNode(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}})

	metrics.Register()
	client := fake.NewClientset(slice, claim, &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "gpu"}})
	factory := informers.NewSharedInformerFactory(client, 0)
	claims := assumecache.NewAssumeCache(klog.Background(), factory.Resource().V1().ResourceClaims().Informer(), "ResourceClaim", "", nil)
	tracker := must(slicetracker.StartTracker(ctx, slicetracker.Options{SliceInformer: factory.Resource().V1().ResourceSlices()}))
	manager := dynamicresources.NewDRAManager(ctx, claims, tracker, factory)
	handle := must(frameworkruntime.NewFramework(ctx, nil, nil,
		frameworkruntime.WithClientSet(client), frameworkruntime.WithInformerFactory(factory), frameworkruntime.WithSharedDRAManager(manager)))
	features := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)
	stock, _ := must(dynamicresources.New(ctx, &schedulerconfig.DynamicResourcesArgs{}, handle, features)).(*dynamicresources.DynamicResources)
	over := must(handover.New(ctx, handle, features))
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	for _, err := manager.ResourceClaims().Get("default", "claim"); err != nil; _, err = manager.ResourceClaims().Get("default", "claim") {
		time.Sleep(time.Millisecond)
	}

	inventory := dra.NewAligner(nil, structured.Features{}).Inventory([]*resourceapi.ResourceSlice{slice}, manager.DeviceClasses(), structured.AllocatedState{})
	reserve := func(device string) (*framework.CycleState, error) {
		state := framework.NewCycleState()
		stock.PreFilter(ctx, state, pod, nil)
		stock.Filter(ctx, state, pod, node)
		err := over.Replace(ctx, state, pod, node, inventory.Locator("node", nil), []dra.Pick{{
			DeviceRequestAllocationResult: resourceapi.DeviceRequestAllocationResult{Driver: slice.Spec.Driver, Pool: "pool", Device: device},
		}})
		if pending := manager.ResourceClaims().GetPendingAllocation(claim.UID); pending != nil {
			t.Errorf("Replace has reserved %v", pending)
		}
		stock.Reserve(ctx, state, pod, "node")
		return state, err
	}

	state, err := reserve("vanished")
	if pending := manager.ResourceClaims().GetPendingAllocation(claim.UID); !errors.Is(err, handover.ErrNotAsPicked) || pending.Devices.Results[0].Device != "first" {
		t.Errorf("a pick that cannot be had gives %v and %v; want the stock plugin's own choice", err, pending)
	}
	stock.Unreserve(ctx, state, pod, "node")

	state = must(reserve("second"))
	stock.Unreserve(ctx, state, pod, "node")
	if pending := manager.ResourceClaims().GetPendingAllocation(claim.UID); pending != nil {
		t.Errorf("Unreserve leaves %v", pending)
	}

	if status := stock.PreBind(ctx, must(reserve("second")), pod, "node"); !status.IsSuccess() {
		t.Fatal(status)
	}
	stored := must(client.ResourceV1().ResourceClaims("default").Get(ctx, "claim", metav1.GetOptions{}))
	if device := stored.Status.Allocation.Devices.Results[0].Device; device != "second" || len(stored.Status.ReservedFor) != 1 {
		t.Errorf("PreBind wrote the device %q, reserved for %v", device, stored.Status.ReservedFor)
	}
}
