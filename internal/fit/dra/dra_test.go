package dra_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit/dra"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

const driver = "gpu.example.com"

type attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute

func number(n int64) resourceapi.DeviceAttribute { return resourceapi.DeviceAttribute{IntValue: &n} }

func TestZoneOf(t *testing.T) {
	for name, test := range map[string]struct {
		attributes attributes
		want       int // -1 for unknown
	}{
		"the standard comes first":   {attributes{"resource.kubernetes.io/numaNode": number(1), "dra.net/numaNode": number(2)}, 1},
		"the first of a list":        {attributes{"resource.kubernetes.io/numaNode": {IntValues: []int64{3, 2}}}, 3},
		"no domain":                  {attributes{"numa": number(2)}, 2},
		"the driver's domain":        {attributes{driver + "/numaNode": number(2)}, 2},
		"another driver's domain":    {attributes{"other.example.com/numaNode": number(2)}, -1},
		"negative":                   {attributes{"numaNode": number(-1)}, -1},
		"negative, and then a value": {attributes{"resource.kubernetes.io/numaNode": number(-1), "numa": number(0)}, 0},
	} {
		id, known := dra.DefaultZoneAttributes.ZoneOf(driver, &resourceapi.Device{Attributes: test.attributes})
		if known != (test.want >= 0) || known && id != test.want {
			t.Errorf("%s: got %d, %t; want %d", name, id, known, test.want)
		}
	}
	if id, _ := dra.DefaultZoneAttributes.ZoneOf("dra.net", &resourceapi.Device{Attributes: attributes{"numaNode": number(1)}}); id != 1 {
		t.Errorf("a driver that leaves its own domain out: got zone %d", id)
	}
}

// machine is a node of two zones with 8 CPUs each. Its GPUs are named for their
// zone and size, and the allocator would take those of zone 1 first.
type machine struct {
	*fixture.Node
	t       *testing.T
	aligner *dra.Aligner
	slice   *resourceapi.ResourceSlice
	taken   sets.Set[structured.DeviceID]
	claims  map[string]*resourceapi.ResourceClaim
}

var class = &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "gpu"}}

type classes struct{}

func (classes) List() ([]*resourceapi.DeviceClass, error) {
	return []*resourceapi.DeviceClass{class}, nil
}
func (classes) Get(string) (*resourceapi.DeviceClass, error) { return class, nil }

func newMachine(t *testing.T) *machine {
	m := &machine{
		Node: fixture.New(t, cache.Options{}, 8, 8), t: t, taken: sets.New[structured.DeviceID](), claims: map[string]*resourceapi.ResourceClaim{},
		aligner: dra.NewAligner(nil, structured.Features{AdminAccess: true, PrioritizedList: true, DeviceTaints: true}),
		slice: &resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{
			Driver: driver, NodeName: new(fixture.NodeName), Pool: resourceapi.ResourcePool{Name: "pool", ResourceSliceCount: 1},
		}},
	}
	for _, name := range []string{"big-1", "small-1", "big-0", "small-0"} {
		size, zone, _ := strings.Cut(name, "-")
		m.slice.Spec.Devices = append(m.slice.Spec.Devices, resourceapi.Device{
			Name: name, Attributes: attributes{"size": {StringValue: &size}, "numaNode": number(int64(zone[0] - '0'))},
		})
	}
	m.Publish()
	return m
}

func (m *machine) take(devices ...string) {
	for _, name := range devices {
		m.taken.Insert(structured.MakeDeviceID(driver, "pool", name))
	}
}

// claim gives the pod a claim of its own, which the container at an index uses.
func (m *machine) claim(container int, request resourceapi.DeviceRequest) pods.Option {
	name := fmt.Sprint("claim-", len(m.claims))
	request.Name = "gpu"
	m.claims[name] = &resourceapi.ResourceClaim{Spec: resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{request}}}}
	return func(pod *v1.Pod) {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, v1.PodResourceClaim{Name: name, ResourceClaimName: &name})
		resources := &pod.Spec.Containers[container].Resources
		resources.Claims = append(resources.Claims, v1.ResourceClaim{Name: name})
	}
}

func gpus(count int64) resourceapi.DeviceRequest {
	return resourceapi.DeviceRequest{Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: "gpu", AllocationMode: "ExactCount", Count: count}}
}

func sized(size string) resourceapi.DeviceSubRequest {
	return resourceapi.DeviceSubRequest{Name: size, DeviceClassName: "gpu", AllocationMode: "ExactCount", Count: 1, Selectors: []resourceapi.DeviceSelector{
		{CEL: &resourceapi.CELDeviceSelector{Expression: fmt.Sprintf("device.attributes[%q].size == %q", driver, size)}},
	}}
}

func (m *machine) ask(pod *v1.Pod, strict bool) (*dra.Inventory, dra.Question) {
	m.t.Helper()
	request, err := dra.Source{
		Claim:    func(_, name string) (*resourceapi.ResourceClaim, error) { return m.claims[name], nil },
		ClassFor: func(v1.ResourceName) *resourceapi.DeviceClass { return class },
	}.RequestOf(pod)
	fixture.Must(m.t, err)
	landing, _ := m.View(fixture.NodeName).Landing(m.Question(pod))
	q := dra.Question{Request: request, Node: fixture.OldNode(), Landing: landing, Strict: strict}
	return m.aligner.Inventory([]*resourceapi.ResourceSlice{m.slice}, classes{}, structured.AllocatedState{AllocatedDevices: m.taken}), q
}

// want checks a pod's result and devices, and that the remembered answer is the same.
func (m *machine) want(pod *v1.Pod, strict bool, result dra.Result, devices ...string) (message string) {
	m.t.Helper()
	inventory, q := m.ask(pod, strict)
	answer, picks, err := inventory.PickDevices(m.t.Context(), q)
	fixture.Must(m.t, err)
	remembered, err := inventory.Align(m.t.Context(), q)
	fixture.Must(m.t, err)
	var got []string
	for _, pick := range picks {
		got = append(got, pick.Device)
	}
	if answer.Result != result || remembered.Result != result || !slices.Equal(got, devices) {
		m.t.Errorf("got result %d, %d from memory, and %q; want %d and %q", answer.Result, remembered.Result, got, result, devices)
	}
	return answer.Message(q)
}

func TestTheAnswerFollowsCPUsAndDevices(t *testing.T) {
	m := newMachine(t)
	pod := m.Pinned(4, m.claim(0, gpus(1)))
	m.want(pod, false, dra.Aligned, "big-0")

	m.take("big-0")
	m.slice.Spec.Devices[3].Taints = []resourceapi.DeviceTaint{{Key: "broken", Effect: "NoSchedule"}}
	message := m.want(pod, false, dra.Apart, "big-1")
	if want := `claim "claim-0" would have a device in NUMA zone 1, and the pod's CPUs would be in zone 0`; message != want {
		t.Errorf("got %q, want %q", message, want)
	}

	m.slice.Spec.Devices[3].Taints = nil
	m.want(pod, false, dra.Aligned, "small-0")
	m.take("small-0")
	m.want(pod, false, dra.Apart, "big-1")

	m.Bind(m.Pinned(6))
	m.want(pod, false, dra.Aligned, "big-1")
	m.take("big-1", "small-1")
	m.want(pod, false, dra.Unallocatable)
}

func TestEachContainerGetsDevicesInItsOwnZone(t *testing.T) {
	m := newMachine(t)
	second := pods.App("second", pods.CPU(6), pods.Memory("1Gi"))
	m.want(m.Pinned(6, second, m.claim(0, gpus(1)), m.claim(1, gpus(1))), true, dra.Aligned, "big-0", "big-1")
}

func TestAPodThatCannotBeAlignedGetsWhatIsNear(t *testing.T) {
	m := newMachine(t)
	m.take("small-0")
	m.want(m.Pinned(4, m.claim(0, gpus(1)), m.claim(0, gpus(1))), false, dra.Apart, "big-0", "big-1")
}

func TestOnlyAStrictPodTakesALaterChoice(t *testing.T) {
	m := newMachine(t)
	pod := m.Pinned(4, m.claim(0, resourceapi.DeviceRequest{FirstAvailable: []resourceapi.DeviceSubRequest{sized("big"), sized("small")}}))
	m.want(pod, false, dra.Aligned, "big-0")
	m.take("big-0")
	m.want(pod, false, dra.Apart, "big-1")
	m.want(pod, true, dra.Aligned, "small-0")
}

func TestRequestsThatKeepTheirMeaning(t *testing.T) {
	m := newMachine(t)
	all, admin, tolerant := gpus(0), gpus(1), gpus(1)
	all.Exactly.AllocationMode, admin.Exactly.AdminAccess = "All", new(true)
	tolerant.Exactly.Tolerations = []resourceapi.DeviceToleration{{Operator: "Exists"}}
	m.want(m.Pinned(4, m.claim(0, all)), true, dra.Unknown, "big-1", "small-1", "big-0", "small-0")
	m.want(m.Pinned(4, m.claim(0, admin)), true, dra.Unknown, "big-1")
	m.want(m.Pinned(4, m.claim(0, tolerant)), true, dra.Aligned, "big-0")
}

func TestADeviceWithNoKnownZoneIsNotHeldAgainstAPod(t *testing.T) {
	for _, zone := range []int64{-1, 7} {
		m := newMachine(t)
		m.take("big-0", "small-0")
		m.slice.Spec.Devices[1].Attributes["numaNode"] = number(zone)
		m.want(m.Pinned(4, m.claim(0, gpus(1))), true, dra.Unknown, "small-1")
	}
}

func TestAnAllocatedClaimIsCheckedWhereItIs(t *testing.T) {
	m := newMachine(t)
	pod := m.Pinned(4, m.claim(0, gpus(1)))
	m.claims["claim-0"].Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{
		Results: []resourceapi.DeviceRequestAllocationResult{{Request: "gpu", Driver: driver, Pool: "pool", Device: "big-1"}},
	}}
	m.want(pod, true, dra.Apart)
	m.Bind(m.Pinned(6))
	m.want(pod, true, dra.Aligned)
}

func TestAnInitContainerBorrowsAnExtendedResource(t *testing.T) {
	m := newMachine(t)
	resources := func(gpus int) []v1.ResourceList {
		return []v1.ResourceList{pods.CPU(2), pods.Memory("1Gi"), pods.GPUs(gpus)}
	}
	m.want(pods.New("same", pods.Init("init", resources(1)...), pods.App("app", resources(1)...)), true, dra.Aligned, "big-0")
	m.want(pods.New("more", pods.Init("init", resources(2)...), pods.App("app", resources(1)...)), true, dra.Aligned, "big-0", "small-0")
}

// fill gives each zone so many devices, in place of the four.
func (m *machine) fill(perZone int) {
	m.slice.Spec.Devices = nil
	for i := range 2 * perZone {
		m.slice.Spec.Devices = append(m.slice.Spec.Devices, resourceapi.Device{
			Name: fmt.Sprint("vf-", i), Attributes: attributes{"numaNode": number(int64(i / perZone)), "pair": number(int64(i / 2))},
		})
	}
}

func TestTooFewDevicesAreCountedAndNotSearched(t *testing.T) {
	m := newMachine(t)
	m.fill(23)
	for name, pod := range map[string]*v1.Pod{
		"one request":  m.Pinned(4, m.claim(0, gpus(24))),
		"two requests": m.Pinned(4, m.claim(0, gpus(12)), m.claim(0, gpus(12))),
	} {
		inventory, q := m.ask(pod, true)
		q.Budget = orders.FreeOnly()
		if answer, err := inventory.Align(t.Context(), q); err != nil || answer.Result != dra.Apart {
			t.Errorf("%s: got %+v and the error %v, want Apart", name, answer, err)
		}
	}
}

// This also pins that the allocator asks its context for an error at each device that it tries.
func TestALongSearchEndsAtALimitAndIsRemembered(t *testing.T) {
	m := newMachine(t)
	m.fill(30)
	pod := m.Pinned(4, m.claim(0, gpus(16)))
	// A zone has only 15 pairs.
	m.claims["claim-0"].Spec.Devices.Constraints = []resourceapi.DeviceConstraint{{DistinctAttribute: new(resourceapi.FullyQualifiedName(driver + "/pair"))}}
	m.aligner = dra.NewAligner(nil, structured.Features{ConsumableCapacity: true})
	inventory, q := m.ask(pod, true)
	for _, step := range []struct {
		budget *orders.Budget
		want   error
	}{{orders.FreeOnly(), dra.ErrOverBudget}, {orders.NewBudget(), dra.ErrTooComplex}, {orders.FreeOnly(), dra.ErrTooComplex}} {
		q.Budget = step.budget
		if _, err := inventory.Align(t.Context(), q); !errors.Is(err, step.want) {
			t.Errorf("got the error %v, want %v", err, step.want)
		}
	}
}

func TestASearchSeesOnlyThePoolsThatServeItsNode(t *testing.T) {
	pool := func(name string, serve func(*resourceapi.ResourceSliceSpec)) *resourceapi.ResourceSlice {
		slice := &resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{Driver: driver, Pool: resourceapi.ResourcePool{Name: name}}}
		serve(&slice.Spec)
		return slice
	}
	selecting := func(node string) func(*resourceapi.ResourceSliceSpec) {
		return func(spec *resourceapi.ResourceSliceSpec) {
			spec.NodeSelector = &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
				MatchFields: []v1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{node}}},
			}}}
		}
	}
	inventory := dra.NewAligner(nil, structured.Features{}).Inventory([]*resourceapi.ResourceSlice{
		pool("selected", selecting(fixture.NodeName)), pool("elsewhere", selecting("other")),
		pool("spanning", selecting(fixture.NodeName)), pool("spanning", selecting("other")),
		pool("all", func(spec *resourceapi.ResourceSliceSpec) { spec.AllNodes = new(true) }),
		pool("by-device", func(spec *resourceapi.ResourceSliceSpec) {
			spec.Devices = []resourceapi.Device{{NodeName: new(fixture.NodeName)}}
		}),
	}, classes{}, structured.AllocatedState{})
	var got []string
	for _, slice := range inventory.Reachable(fixture.OldNode()) {
		got = append(got, slice.Spec.Pool.Name)
	}
	slices.Sort(got)
	if !slices.Equal(got, []string{"all", "by-device", "selected", "spanning", "spanning"}) {
		t.Errorf("got slices of the pools %q", got)
	}
}
