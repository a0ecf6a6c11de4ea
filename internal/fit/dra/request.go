package dra

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// Source finds the objects that a pod's claims refer to.
type Source struct {
	// Claim returns the ResourceClaim with a name.
	Claim func(namespace, name string) (*resourceapi.ResourceClaim, error)
	// ClassFor returns the DeviceClass that serves an extended resource, or nil.
	ClassFor func(v1.ResourceName) *resourceapi.DeviceClass
}

// Uses tells whether a pod may get devices through DRA. It does not allocate.
func (s Source) Uses(pod *v1.Pod) bool {
	asks := func(c v1.Container) bool {
		for name := range requestsOf(&c) {
			if s.classFor(name) != nil {
				return true
			}
		}
		return false
	}
	return len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(pod.Spec.Containers, asks) || slices.ContainsFunc(pod.Spec.InitContainers, asks)
}

// requestsOf yields a container's requests. In a manifest that no API server has defaulted, a limit stands in for one.
func requestsOf(c *v1.Container) iter.Seq2[v1.ResourceName, resource.Quantity] {
	return func(yield func(v1.ResourceName, resource.Quantity) bool) {
		for name, amount := range c.Resources.Requests {
			if !yield(name, amount) {
				return
			}
		}
		for name, amount := range c.Resources.Limits {
			if _, requested := c.Resources.Requests[name]; !requested && !yield(name, amount) {
				return
			}
		}
	}
}

func (s Source) classFor(name v1.ResourceName) *resourceapi.DeviceClass {
	if !podinfo.IsDevice(string(name)) && !strings.HasPrefix(string(name), resourceapi.ResourceDeviceClassPrefix) {
		return nil
	}
	return s.ClassFor(name)
}

// Request is all that a pod asks of DRA.
type Request struct {
	claims []claim
	// extended has the extended resources that a node serves through DRA unless a
	// device plugin there has them.
	extended []extendedRequest
	// lasting has the app containers and the sidecars.
	lasting numa.ContainerSet
	// oneZone is set if the pod's annotation asks for one, even where no zone has all of its devices.
	oneZone bool
	key     key
}

// claim is a ResourceClaim, and the containers that use each of its requests.
type claim struct {
	*resourceapi.ResourceClaim
	// label names the claim in messages.
	label string
	// users is in the order of Spec.Devices.Requests.
	users []numa.ContainerSet
}

// extendedRequest is the devices of one extended resource for one container.
type extendedRequest struct {
	resource  v1.ResourceName
	class     string
	count     int64
	container int
}

// RequestOf reads a pod's claims. It fails if one of them does not exist yet.
func (s Source) RequestOf(pod *v1.Pod) (*Request, error) {
	least, _ := fit.MinAlignmentOf(pod)
	r := &Request{oneZone: least == numa.SingleZone}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for i, c := range containers {
		if i >= len(pod.Spec.InitContainers) || isSidecar(&c) {
			r.lasting = r.lasting.With(i)
		}
	}
	for i := range pod.Spec.ResourceClaims {
		ref := &pod.Spec.ResourceClaims[i]
		name, _, err := resourceclaim.Name(pod, ref)
		if err != nil {
			return nil, err
		}
		if name == nil {
			continue // The claim controller found that the pod needs none.
		}
		object, err := s.Claim(pod.Namespace, *name)
		if err != nil {
			return nil, err
		}
		label := fmt.Sprintf("claim %q", ref.Name)
		if *name != ref.Name {
			label += " (" + *name + ")"
		}
		r.add(object, label, containers, func(c *v1.Container, request string) bool {
			return slices.ContainsFunc(c.Resources.Claims, func(use v1.ResourceClaim) bool {
				return use.Name == ref.Name && (use.Request == "" || use.Request == request)
			})
		})
	}

	// The scheduler makes a claim for extended resources just before it binds the pod.
	made := pod.Status.ExtendedResourceClaimStatus
	if pod.Spec.NodeName == "" {
		r.extended = s.extendedRequests(containers, len(pod.Spec.InitContainers))
	} else if made != nil {
		object, err := s.Claim(pod.Namespace, made.ResourceClaimName)
		if err != nil {
			return nil, err
		}
		r.add(object, "claim "+object.Name, containers, func(c *v1.Container, request string) bool {
			return slices.ContainsFunc(made.RequestMappings, func(m v1.ContainerExtendedResourceRequest) bool {
				return m.ContainerName == c.Name && m.RequestName == request
			})
		})
	}
	r.key = r.hash()
	return r, nil
}

func isSidecar(c *v1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways
}

func (r *Request) add(object *resourceapi.ResourceClaim, label string, containers []v1.Container, uses func(c *v1.Container, request string) bool) {
	c := claim{ResourceClaim: object, label: label, users: make([]numa.ContainerSet, len(object.Spec.Devices.Requests))}
	for i, request := range object.Spec.Devices.Requests {
		for k := range containers {
			if uses(&containers[k], request.Name) {
				c.users[i] = c.users[i].With(k)
			}
		}
	}
	r.claims = append(r.claims, c)
}

// extendedRequests counts devices as createRequestsAndMappings does in the stock
// plugin's extendeddynamicresources.go. Each app container and sidecar gets its
// own. Init containers borrow from those that start after them, and share one
// more request for what they still lack.
func (s Source) extendedRequests(containers []v1.Container, numInit int) (requests []extendedRequest) {
	lasting := map[v1.ResourceName]int64{}
	lacking := map[v1.ResourceName]extendedRequest{}
	for i := range slices.Backward(containers) {
		c := &containers[i]
		isInit := i < numInit && !isSidecar(c)
		for name, amount := range requestsOf(c) {
			count, _ := amount.AsInt64()
			class := s.classFor(name)
			switch {
			case class == nil || count <= 0:
			case !isInit:
				lasting[name] += count
				requests = append(requests, extendedRequest{name, class.Name, count, i})
			case count-lasting[name] > lacking[name].count:
				lacking[name] = extendedRequest{name, class.Name, count - lasting[name], i}
			}
		}
	}
	return slices.SortedFunc(slices.Values(slices.AppendSeq(requests, maps.Values(lacking))), func(a, b extendedRequest) int {
		return strings.Compare(a.name(), b.name())
	})
}

// name sorts as the stock plugin's name for the request does.
func (e extendedRequest) name() string {
	return fmt.Sprintf("container-%d-%x", e.container, e.resource)
}

// claimsOn returns the pod's claims on a node, with the one for extended resources last.
func (r *Request) claimsOn(node *v1.Node) []claim {
	made := claim{ResourceClaim: &resourceapi.ResourceClaim{}}
	var resources []string
	for _, e := range r.extended {
		if e.servedByPlugin(node) {
			continue
		}
		resources = append(resources, string(e.resource))
		made.users = append(made.users, numa.ContainerSet(0).With(e.container))
		made.Spec.Devices.Requests = append(made.Spec.Devices.Requests, resourceapi.DeviceRequest{
			Name:    e.name(),
			Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: e.class, AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: e.count},
		})
	}
	if len(resources) == 0 {
		return r.claims
	}
	slices.Sort(resources)
	made.label = "the claim for " + strings.Join(slices.Compact(resources), " and ")
	return append(slices.Clip(r.claims), made)
}

func (e extendedRequest) servedByPlugin(node *v1.Node) bool {
	allocatable := node.Status.Allocatable[e.resource]
	return !allocatable.IsZero()
}

// requestOf returns the index of the request that a device was allocated for, or -1.
// exempt is set if the device need not be near the pod's CPUs: it is there to be
// monitored, or the request is for all devices wherever they are.
func (c *claim) requestOf(result *resourceapi.DeviceRequestAllocationResult) (index int, exempt bool) {
	name, alternative, _ := strings.Cut(result.Request, "/")
	index = slices.IndexFunc(c.Spec.Devices.Requests, func(r resourceapi.DeviceRequest) bool { return r.Name == name })
	if index < 0 {
		return index, true
	}
	request := &c.Spec.Devices.Requests[index]
	if request.Exactly != nil {
		return index, isExempt(request.Exactly)
	}
	return index, slices.ContainsFunc(request.FirstAvailable, func(sub resourceapi.DeviceSubRequest) bool {
		return sub.Name == alternative && sub.AllocationMode == resourceapi.DeviceAllocationModeAll
	})
}

func isExempt(r *resourceapi.ExactDeviceRequest) bool {
	return r.AllocationMode == resourceapi.DeviceAllocationModeAll || r.AdminAccess != nil && *r.AdminAccess
}

// OpenClaims names the claims that would have to be allocated on a node, for a message.
func (r *Request) OpenClaims(node *v1.Node) string {
	var labels []string
	for _, c := range r.claimsOn(node) {
		if c.Status.Allocation == nil {
			labels = append(labels, c.label)
		}
	}
	return strings.Join(labels, " and ")
}
