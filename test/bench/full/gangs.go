package main

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const (
	// gangNodes run 20,000 pods.
	gangNodes   = 667
	gangRounds  = 5
	gangMembers = 8
	gangClass   = "gang"
)

// measureGangs has the two schedulers take turns at a gang that preempts. The framework
// supposes every pod of a lower priority gone, and puts each of them back in turn.
func measureGangs(ctx context.Context, c *cluster, col *column) error {
	class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: gangClass}, Value: 1000}
	if _, err := c.box.Client.SchedulingV1().PriorityClasses().Create(ctx, class, metav1.CreateOptions{}); err != nil {
		return err
	}
	both, err := c.startPair(ctx, sides(), true)
	if err != nil {
		return err
	}
	defer both.kill()
	m, nodes := newMeter(), c.nodes
	var costs [2]cost
	for range gangRounds {
		for i, s := range both {
			if err := m.measure(ctx, map[*scheduler]*cost{s: &costs[i]}, func() error { return c.preempt(ctx, s, nodes[:2]) }); err != nil {
				return s.explain(err)
			}
			nodes = nodes[2:]
		}
	}
	col.compare("CPU for a gang of 8 to choose and evict its victims", "%.0f", "ms", m.millis(costs[0], gangRounds), m.millis(costs[1], gangRounds))
	return nil
}

// preempt submits a gang that needs all zones of some nodes, and deletes it once it has evicted for them.
func (c *cluster) preempt(ctx context.Context, s *scheduler, nodes []*node) error {
	group := &schedulingv1beta1.PodGroup{ObjectMeta: metav1.ObjectMeta{Name: nodes[0].name}}
	group.Spec.SchedulingPolicy.Gang, group.Spec.PriorityClassName = &schedulingv1beta1.GangSchedulingPolicy{MinCount: gangMembers}, gangClass
	if _, err := c.box.Client.SchedulingV1beta1().PodGroups(metav1.NamespaceDefault).Create(ctx, group, metav1.CreateOptions{}); err != nil {
		return err
	}
	api := c.box.Client.CoreV1().Pods(metav1.NamespaceDefault)
	var members []*v1.Pod
	for i := range gangMembers {
		pod := pods.Pinned(fmt.Sprint(group.Name, "-", i), 28, pods.Scheduler(s.name), pods.PriorityClass(gangClass), pods.Selecting(v1.LabelHostname, nodes[i%len(nodes)].name))
		pod.Spec.SchedulingGroup = &v1.PodSchedulingGroup{PodGroupName: &group.Name}
		if _, err := api.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
			return err
		}
		members = append(members, pod)
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := sandbox.Poll(waiting, func(ctx context.Context) error {
		pod, err := api.Get(ctx, members[0].Name, metav1.GetOptions{})
		if err == nil && pod.Status.NominatedNodeName == "" {
			err = errors.New("the gang has not preempted: " + sandbox.Unschedulable(pod))
		}
		return err
	})
	err = errors.Join(err, s.settle(ctx))
	for _, pod := range members {
		err = errors.Join(err, api.Delete(ctx, pod.Name, metav1.DeleteOptions{}))
	}
	return err
}
