package cache_test

import (
	"slices"
	"testing"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

func TestAForeignPodThatStallsTheKubeletHoldsOursBack(t *testing.T) {
	machine, config := kubelet.Simple(slices.Concat([]int{8, 8}, make([]int, 32))...)
	machine.Devices = kubelet.DevicesPerZone(pods.GPU, slices.Repeat([]int{1}, 34)...)
	f := fixture.NewOn(t, cache.Options{}, machine, config)
	f.Publish()
	f.Want(fit.None, 8)
	f.SetPod(fixture.Bound(pods.New("foreign", pods.App("app", pods.CPU(4), pods.GPUs(1)), pods.Scheduler("other"))))
	f.Want(fit.TooManyAssumed, 8)
}
