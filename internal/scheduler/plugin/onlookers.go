package plugin

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/placement"
	"github.com/numafit/numafit/internal/scheduler/fleet"
	"github.com/numafit/numafit/internal/scheduler/judge"
)

// addOnlookers sets up the two parts that only report, and on which no verdict depends.
func (s *shared) addOnlookers() {
	newPod := new(placement.Simulator).NewPod
	s.fleet = fleet.New(fleet.Options{
		Nodes: s.nodes, Pods: s.pods, View: s.cache.View, NewPod: newPod,
		Ours: s.hasProfile, Leading: s.leading.Load, Clock: clock.RealClock{},
	})
	s.judge = judge.New(judge.Options{
		View: s.cache.View, Nodes: s.fleet.Nodes, NewPod: newPod, Ours: s.hasProfile, Leading: s.leading.Load,
		Report: func(pod *v1.Pod, message string) {
			s.first.EventRecorder().WithLogger(s.logger).Eventf(pod, nil, v1.EventTypeWarning, "BindingJudged", "Judging", "%s", message)
		},
	})
}
