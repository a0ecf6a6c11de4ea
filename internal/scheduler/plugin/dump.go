package plugin

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"

	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/scheduler/waitlist"
)

// maxNamedWaiters is how many of a node's waiting pods a dump names. On a full
// cluster every waiting pod waits for every node.
const maxNamedWaiters = 20

// dumpOnSignal logs the cache whenever the stock scheduler logs its own.
func (s *shared) dumpOnSignal(ctx context.Context) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, dumpSignal)
	go func() {
		defer signal.Stop(signals)
		for {
			select {
			case <-ctx.Done():
				return
			case <-signals:
				s.dump()
			}
		}
	}()
}

func (s *shared) dump() {
	nodes, tickets := s.cache.Dump(), s.waiting.Tickets()
	s.logger.Info("Dump of the NUMA cache", "nodes", len(nodes), "waitingPods", len(tickets))
	for _, node := range nodes {
		s.logger.Info("Dump of a node's NUMA zones", "node", node.Name, "nrt", node.NRT, "free", node.Free,
			"pods", node.Pods, "backOffs", node.BackOffs, "waiting", waitersOf(node.Name, tickets))
	}
}

func waitersOf(nodeName string, tickets []*waitlist.Ticket) []string {
	var names []string
	count := 0
	for _, t := range tickets {
		if !t.RefusedBy(nodeName) {
			continue
		}
		if count++; count <= maxNamedWaiters {
			names = append(names, klog.KObj(t.Pod()).String())
		}
	}
	slices.Sort(names)
	if count > len(names) {
		names = append(names, fmt.Sprintf("and %d more", count-len(names)))
	}
	return names
}
