package updater

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/kubeletconfig"
	"github.com/numafit/numafit/internal/updater/kubeletfiles"
	"github.com/numafit/numafit/internal/updater/report"
	"github.com/numafit/numafit/internal/updater/sysfs"
)

// scanner reads the node.
type scanner struct {
	options *Options
	status  *status
	clock   clock.Clock
	kubelet *pacedKubelet
	// api is nil without a cluster.
	api apiServer

	reader   report.Reader
	settings *settings
	node     nodeStatus
	timers   report.ConflictTimers

	// connection counts the connections to the kubelet, and connected is when the last was first used.
	connection int
	connected  time.Time
	// topology is read once for each connection, as the kubelet reads it only when it starts.
	topology *sysfs.Topology
	// pci is also read on the timer, as virtual functions come and go.
	pci []nrt.PCIDevice
	// restarting says that the kubelet may not have fetched its pods yet.
	restarting bool
	// healthyDevices is the number of healthy devices at the last scan.
	healthyDevices int
	warnedDevices  []nrt.SharedDevice

	// The rest describes the last good scan.
	input             *report.Input
	open              report.OpenConflicts
	allocatableReused bool
	unhealthyDevices  bool
}

func newScanner(o *Options, status *status, clk clock.Clock, kubelet kubeletClient, api apiServer) *scanner {
	files := o.kubeletFiles()
	settings, _ := newSettings(o, files) // New has checked the options.
	s := &scanner{options: o, status: status, clock: clk, kubelet: newPacedKubelet(kubelet, clk), api: api, settings: settings}
	s.reader = report.Reader{
		PodResources:   s.kubelet,
		Checkpoints:    checkpoint.Store{Source: files.Checkpoints},
		AllocatableTTL: allocatableTTL,
	}
	if api != nil {
		s.reader.Guard = &report.ListGuard{PendingPods: func(ctx context.Context) ([]*report.Pod, error) { return api.PendingPods(ctx, o.Namespace) }}
	}
	return s
}

// scan returns the node's report, report.ErrConflict, or a fault that it has recorded. A resync also reads
// the sources that cannot be watched.
func (s *scanner) scan(ctx context.Context, pods apiPods, resync bool) (*nrt.Report, error) {
	start := s.clock.Now()
	s.timers.Begin(start)
	in := &report.Input{Now: start, Pods: pods.pods, CountsOnly: !pods.known, Namespace: s.options.Namespace, Overdue: s.timers.Overdue}
	var result *nrt.Report
	err := s.read(ctx, in, resync)
	if err == nil {
		result, err = report.Build(in)
	}
	s.status.scanned(start, err)
	if err != nil {
		if !errors.Is(err, report.ErrConflict) && !throttled(err) {
			s.timers.Reset()
		}
		return nil, err
	}

	result.ConfigSource, result.PCI = s.settings.source, s.pci
	s.input, s.open = in, s.timers.End()
	s.unhealthyDevices = slices.ContainsFunc(result.Devices, func(p numa.DevicePool) bool { return p.Healthy < p.Capacity })
	for _, conflict := range s.open.New {
		klog.FromContext(ctx).Info("The sources still disagree; publishing the more cautious state", "about", conflict)
	}
	s.logShortcomings(ctx, in, result)
	s.warnOfSharedDevices(ctx, result.SharedDevices, in.Pods)
	return result, nil
}

func (s *scanner) read(ctx context.Context, in *report.Input, resync bool) error {
	// 1. What is allocatable. This connects, and so shows whether the kubelet is a new one.
	var kubeletErr error
	s.allocatableReused, kubeletErr = s.reader.ReadAllocatable(ctx, in)
	restarted := s.connection != s.kubelet.Connections()
	if restarted {
		s.connection, s.connected, s.restarting = s.kubelet.Connections(), in.Now, true
		s.node.expire(in.Now)
		s.settings.kubeletStarted(in.Now)
	}

	// 2. What the kubelet reads when it starts. Every source is tried, so that all faults show at once.
	// The exception is /configz: while the kubelet is down, whatever answers on its port is something else.
	var configErr error
	if kubeletErr == nil || s.settings.configz == nil {
		configErr = s.status.record(ctx, sourceConfig, s.settings.refresh(ctx, in.Now, resync))
	}
	if s.settings.usable {
		configErr = nil
	}
	var sysfsErr error
	if restarted || resync || s.topology == nil {
		s.readPCI(ctx)
	}
	if restarted || s.topology == nil {
		s.topology, sysfsErr = sysfs.Read(s.options.Sysfs)
		sysfsErr = s.status.record(ctx, sourceSysfs, sysfsErr)
	}
	if err := errors.Join(kubeletErr, configErr, sysfsErr); err != nil {
		s.recordReader(ctx, kubeletErr)
		return err
	}
	in.Topology, in.Kubelet = s.topology, s.settings.kubelet

	// 3. The Node, if this scan has a use for it.
	s.readNode(ctx, in, resync)

	// 4. The kubelet's pods and checkpoints.
	in.Restarting = s.restarting
	err := s.reader.ReadPods(ctx, in)
	s.recordReader(ctx, err)
	if err != nil {
		return err
	}
	s.restarting = s.restarting && !in.HasFetchedPods() && in.Now.Sub(s.connected) < restartWindow
	in.Restarting = s.restarting
	return nil
}

// readPCI keeps the last list if there is no new one. No verdict of the kubelet's depends on it.
func (s *scanner) readPCI(ctx context.Context) {
	devices, err := sysfs.ReadPCI(os.DirFS(cmp.Or(s.options.PCISysfs, s.options.Sysfs)))
	if err != nil {
		s.status.logOnce(ctx, topicPCI, "The PCI devices cannot be listed, so DRA devices that name no zone cannot be aligned", err)
		return
	}
	s.pci = devices
	s.status.forget(topicPCI)
}

// recordReader takes the outcome of a call to the reader, and records it against the source that failed.
func (s *scanner) recordReader(ctx context.Context, err error) {
	if errors.Is(err, kubeletfiles.ErrNoAnswer) {
		_ = s.status.record(ctx, sourceCheckpoints, err)
		return
	}
	if errors.Is(err, report.ErrConflict) {
		err = nil
	}
	_ = s.status.record(ctx, sourceCheckpoints, nil)
	_ = s.status.record(ctx, sourcePodResources, err)
}

func (s *scanner) readNode(ctx context.Context, in *report.Input, resync bool) {
	if healthy := in.HealthyDevices(); healthy != s.healthyDevices {
		s.healthyDevices = healthy
		s.node.expire(in.Now)
	}
	if resync && (s.unhealthyDevices || s.node.status == nil) {
		s.node.recheck(in.Now)
	}
	s.node.needed = s.api != nil && in.NeedsNode()
	if err := s.node.refresh(ctx, s.api, in.Now); err != nil {
		s.status.logOnce(ctx, topicNode, "The Node cannot be read; assuming a recent kubelet, and counting devices that have gone as unhealthy", err)
	}
	if s.node.needed {
		in.Node = s.node.status
	}
}

// logShortcomings logs, once each, the missing sources and what the object lacks without them. It also
// logs where the kubelet does not do what its configuration says.
func (s *scanner) logShortcomings(ctx context.Context, in *report.Input, result *nrt.Report) {
	_, err := s.reader.Checkpoints.State()
	s.status.countIf(sourceCheckpoints, err)
	k := &result.Kubelet
	where := " under " + s.options.KubeletStateDir
	if s.options.KubeletStateDir == "" {
		where = ", as no kubelet state folder is set"
	}
	for _, n := range []struct {
		topic   topic
		applies bool
		message string
		err     error
	}{
		{topicUnreadableCheckpoint, err != nil, "A checkpoint cannot be read; using its last good copy, if there is one", err},
		{topicCPUCheckpoint, in.Checkpoints.CPU == nil && k.CPUPolicy == kubeletconfig.CPUStatic,
			"No CPU checkpoint" + where + ": CPUs that init containers keep will look free, and a pod is reported only once it has container statuses", nil},
		{topicMemoryCheckpoint, in.Checkpoints.Memory == nil && k.MemoryPolicy == kubeletconfig.MemoryStatic,
			"No memory checkpoint" + where + ": memory that init containers hold will look free, and the split of memory that spans zones is a guess", nil},
		{topicDeviceCheckpoint, in.Checkpoints.Devices == nil && len(result.Devices) > 0,
			"No device checkpoint" + where + ": devices that init containers keep will look free, and changes in health are seen only on the timer", nil},
		{topicUnguardedList, in.CountsOnly && len(result.Devices) > 0,
			"Without the node's pods the updater cannot avoid calling podresources during a device allocation, which can make the kubelet give a device to two pods", nil},
		{topicPolicies, k.CPUPolicy != in.Kubelet.CPUPolicy || k.MemoryPolicy != in.Kubelet.MemoryPolicy,
			"The kubelet's managers do not match its configuration; publishing what they do: CPU policy " + k.CPUPolicy + ", memory policy " + k.MemoryPolicy, nil},
		{topicFallback, s.settings.whyFallback != nil,
			"Reading " + s.settings.fallback + " in place of /configz, so settings that the kubelet has as flags are not seen", s.settings.whyFallback},
	} {
		if n.applies {
			s.status.logOnce(ctx, n.topic, n.message, n.err)
		} else {
			s.status.forget(n.topic)
		}
	}
}
