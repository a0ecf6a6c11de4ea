package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/numafit/numafit/internal/cli/zonebars"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// A round is over when every pod has its answer and nothing has changed for a while: a short
// while once the zones are full, and otherwise longer than the scheduler's longest back-off.
const (
	quietWhenFull  = time.Second
	quietOtherwise = 15 * time.Second
	roundTimeout   = 2 * time.Minute
)

// round is the workload under one scheduling profile.
type round struct {
	title, scheduler string
	tally            sandbox.Tally
}

// Compare gives the demo's workload to the stock scheduling profile and then to numafit, and
// reports what the kubelets made of it. It fails if numafit got a pod rejected or left a slot empty.
func Compare(ctx context.Context, o Options, out io.Writer) error {
	return with(ctx, o, out, func(ctx context.Context, s *session) error {
		w, err := s.loadWorkload(ctx, s.Manifest("examples/demo-workload.yaml"))
		if err != nil {
			return err
		}
		s.describeNodes()
		s.printf("The workload is %s. The zones have room for %d.\n", w, w.slots)
		s.printf("%s\n", s.Legend(append(zonesOf(s.nodes), zonebars.Zone{Bars: []zonebars.Bar{{Used: 1}}})))

		stock, numafit := &round{title: "stock scheduler", scheduler: v1.DefaultSchedulerName}, &round{title: "numafit", scheduler: pods.SchedulerName}
		if err := s.play(ctx, w, stock); err != nil {
			return err
		}
		if err := s.clear(ctx); err != nil {
			return err
		}
		if err := s.play(ctx, w, numafit); err != nil {
			return err
		}
		s.printTable(stock, numafit)
		if numafit.tally.Rejected > 0 || numafit.tally.Admitted < min(w.slots, w.replicas) {
			return errors.New("numafit should have filled every slot with no rejection")
		}
		s.printf("\nA rejected pod is Failed for good, and its replacement is sent to the same nodes.\n" +
			"A pending pod starts as soon as a zone has room.\n")
		return nil
	})
}

func (s *session) pods() corev1.PodInterface { return s.Client.CoreV1().Pods(metav1.NamespaceDefault) }

func (s *session) play(ctx context.Context, w *workload, r *round) error {
	s.printf("\n%s\n", s.Paint(zonebars.Bold, r.title))
	for i := range w.replicas {
		if _, err := s.pods().Create(ctx, w.replica(i, r.scheduler), metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("creating the workload: %w", err)
		}
	}
	settled, err := s.settle(ctx, min(w.slots, w.replicas))
	if err != nil {
		return fmt.Errorf("waiting for the workload: %w", err)
	}
	r.tally = sandbox.Count(settled)
	s.printf("%s", s.Draw("  ", zonesOf(s.nodes)))

	fates := map[fate]int{}
	for i := range settled {
		if !sandbox.Admitted(&settled[i]) {
			fates[fateOf(&settled[i])]++
		}
	}
	for _, f := range slices.SortedFunc(maps.Keys(fates), func(a, b fate) int { return strings.Compare(a.text, b.text) }) {
		s.printf("  %s\n", s.Paint(f.colour, count(fates[f], "pod")+" "+f.text))
	}
	return nil
}

func (s *session) settle(ctx context.Context, slots int) (settled []v1.Pod, err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	defer s.progress("")
	last, changed := sandbox.Tally{}, time.Now()
	err = sandbox.Poll(ctx, func(ctx context.Context) error {
		list, err := s.pods().List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		settled = list.Items
		t := sandbox.Count(settled)
		state := fmt.Sprintf("%d admitted, %d rejected, %d pending", t.Admitted, t.Rejected, t.Unschedulable+t.Undecided)
		if t != last {
			last, changed = t, time.Now()
			s.progress("  " + state)
		}
		quiet := quietOtherwise
		if t.Admitted >= slots {
			quiet = quietWhenFull
		}
		if t.Undecided > 0 || time.Since(changed) < quiet {
			return errors.New(state)
		}
		return nil
	})
	return settled, err
}

// clear deletes the pods and waits until the kubelets have let them go.
func (s *session) clear(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	if err := s.pods().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
		return fmt.Errorf("deleting the workload: %w", err)
	}
	return sandbox.Poll(ctx, func(ctx context.Context) error {
		list, err := s.pods().List(ctx, metav1.ListOptions{})
		if err == nil && len(list.Items) > 0 {
			return fmt.Errorf("%s still terminating", count(len(list.Items), "pod"))
		}
		return err
	})
}

func (s *session) printTable(rounds ...*round) {
	s.printf("\n%s\n", s.Paint(zonebars.Bold, fmt.Sprintf("%-15s %10s %25s %9s", "", "admitted", "rejected by the kubelet", "pending")))
	for _, r := range rounds {
		colour := zonebars.Green
		if r.tally.Rejected > 0 {
			colour = zonebars.Red
		}
		s.printf("%-15s %10d %s %9d\n", r.title, r.tally.Admitted, s.Paint(colour, fmt.Sprintf("%25d", r.tally.Rejected)), r.tally.Unschedulable)
	}
}
