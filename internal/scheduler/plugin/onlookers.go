package plugin

import (
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/placement"
	"github.com/numafit/numafit/internal/placement/claims"
	"github.com/numafit/numafit/internal/scheduler/fleet"
	"github.com/numafit/numafit/internal/scheduler/judge"
)

// addOnlookers sets up the two parts that only report, and on which no verdict depends.
func (s *shared) addOnlookers() {
	s.fleet = fleet.New(fleet.Options{
		Nodes: s.nodes, View: s.cache.View, DRA: s.draObjects, PoolLabel: s.args.PoolLabel, Report: s.reportFault,
		Ours: s.hasProfile, Leading: s.leading.Load, Clock: clock.RealClock{},
	})
	s.judge = judge.New(judge.Options{
		View: s.cache.View, Nodes: s.fleet.Nodes, NewPod: new(placement.Simulator).NewPod, Ours: s.hasProfile, Leading: s.leading.Load,
		Report: func(pod *v1.Pod, message string) {
			s.first.EventRecorder().WithLogger(s.logger).Eventf(pod, nil, v1.EventTypeWarning, "BindingJudged", "Judging", "%s", message)
		},
	})
}

// draObjects returns what the scheduler's own watches hold.
func (s *shared) draObjects() *claims.Objects {
	manager := s.first.SharedDRAManager()
	if !s.features.EnableDynamicResourceAllocation || manager == nil {
		return &claims.Objects{Unread: errors.New("DRA is off")}
	}
	o := &claims.Objects{Features: dynamicresources.AllocatorFeatures(s.features), ZoneAttributes: s.args.Claims.ZoneAttributes}
	var errSlices, errClasses, errClaims error
	o.Slices, errSlices = manager.ResourceSlices().ListWithDeviceTaintRules()
	o.Classes, errClasses = manager.DeviceClasses().List()
	o.Claims, errClaims = manager.ResourceClaims().List()
	o.Unread = errors.Join(errSlices, errClasses, errClaims)
	return o
}
