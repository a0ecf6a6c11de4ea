package nrtupdater

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/kubeletconfig"
	"github.com/numafit/numafit/internal/updater/podresources"
	"github.com/numafit/numafit/internal/updater/snapshot"
	"github.com/numafit/numafit/internal/updater/sysfs"
)

// socketMount is the folder into which nfd-topology-updater's DaemonSet mounts the socket as a single file.
// Such a mount goes dead when the kubelet restarts.
const socketMount = "kubelet-podresources"

// throttledAttempts is how often RunOnce tries while other clients use up the podresources rate limit.
const throttledAttempts = 8

func throttled(err error) bool { return grpcstatus.Code(err) == codes.ResourceExhausted }

// scanner reads the node.
type scanner struct {
	options  *Options
	status   *status
	kubelet  *pacedKubelet
	reader   snapshot.Reader
	settings *settings
	patience snapshot.Patience

	// topology is read once for each connection to the kubelet, which reads it only when it starts.
	topology   *sysfs.Topology
	connection int
	// open is what the last good scan left in doubt.
	open snapshot.Remainder
}

func newScanner(o *Options, status *status, onDisconnect func()) (*scanner, error) {
	settings, err := newSettings(o)
	if err != nil {
		return nil, err
	}
	kubelet := newPacedKubelet(&podresources.Client{Socket: strings.TrimPrefix(o.PodResourcesSocket, "unix://"), OnDisconnect: onDisconnect})
	if filepath.Base(filepath.Dir(kubelet.Socket)) == socketMount && o.KubeletStateDir != "" {
		kubelet.Spare = filepath.Join(o.KubeletStateDir, "pod-resources", "kubelet.sock")
	}
	return &scanner{
		options: o, status: status, kubelet: kubelet, settings: settings,
		reader: snapshot.Reader{PodResources: kubelet, Checkpoints: checkpoint.Store{Dir: o.KubeletStateDir, FixedPluginDir: o.DevicePluginDir}},
	}, nil
}

func (s *scanner) close() { s.kubelet.Close() }

// paths returns the files and folders whose changes call for a scan.
func (s *scanner) paths() []string {
	paths := []string{s.kubelet.Socket, s.kubelet.Spare, s.settings.file, s.settings.dropIns}
	if dir := s.options.KubeletStateDir; dir != "" {
		paths = append(paths, s.options.DevicePluginDir,
			filepath.Join(dir, checkpoint.CPUFile), filepath.Join(dir, checkpoint.MemoryFile), filepath.Join(dir, checkpoint.PluginDir))
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// scan returns the node's report, snapshot.ErrUnsettled, or a fault that it has recorded.
func (s *scanner) scan(ctx context.Context, pods podView, timed bool) (*nrt.Report, error) {
	start := time.Now()
	s.patience.Begin(start)
	in := &snapshot.Input{Pods: pods.pods, CountsOnly: !pods.known, Namespace: s.options.Namespace, Overdue: s.patience.Overdue}
	var report *nrt.Report
	err := s.read(ctx, in, timed)
	if err == nil {
		report, err = snapshot.Build(in)
	}
	s.status.scanned(start, err)
	switch {
	case err == nil:
		s.open = s.patience.Settled()
		for _, doubt := range s.open.New {
			klog.FromContext(ctx).Info("The sources go on disagreeing, so the cautious reading is published", "about", doubt)
		}
		s.noteLosses(ctx, in, report)
	case !errors.Is(err, snapshot.ErrUnsettled) && !throttled(err):
		s.patience.Reset()
	}
	return report, err
}

// read tries every source even if one fails, so that all that is wrong shows at once.
func (s *scanner) read(ctx context.Context, in *snapshot.Input, timed bool) error {
	var unsettled error
	liveErr := s.reader.Read(ctx, in)
	if errors.Is(liveErr, snapshot.ErrUnsettled) {
		unsettled, liveErr = liveErr, nil
	}
	liveErr = s.status.record(ctx, sourcePodResources, liveErr)

	// These come second: only now is it known which of the kubelet's lives the reply is from.
	restarted := s.connection != s.kubelet.Connections()
	s.connection = s.kubelet.Connections()
	configErr := s.status.record(ctx, sourceConfig, s.settings.refresh(ctx, restarted, timed))
	if s.settings.usable {
		configErr = nil
	}
	var sysfsErr error
	if restarted || s.topology == nil {
		s.topology, sysfsErr = sysfs.Read(s.options.Sysfs)
		sysfsErr = s.status.record(ctx, sourceSysfs, sysfsErr)
	}
	in.Topology, in.Kubelet = s.topology, s.settings.kubelet
	if err := errors.Join(liveErr, configErr, sysfsErr); err != nil {
		return err
	}
	return unsettled
}

// noteLosses says once what the object lacks for want of a checkpoint, and where the kubelet does not do
// what its configuration says.
func (s *scanner) noteLosses(ctx context.Context, in *snapshot.Input, report *nrt.Report) {
	_, err := s.reader.Checkpoints.State()
	s.status.countIf(sourceCheckpoints, err)
	k := &report.Kubelet
	where := " under " + s.options.KubeletStateDir
	if s.options.KubeletStateDir == "" {
		where = ", as no kubelet state folder is set"
	}
	for _, n := range []struct {
		note    note
		applies bool
		message string
		err     error
	}{
		{"unreadable", err != nil, "A checkpoint cannot be read; its last good copy, if any, stands in", err},
		{"cpu", in.Checkpoints.CPU == nil && k.CPUPolicy == kubeletconfig.CPUStatic,
			"No CPU checkpoint" + where + ": CPUs that init containers keep will look free, and a pod is covered only once it has container statuses", nil},
		{"memory", in.Checkpoints.Memory == nil && k.MemoryPolicy == kubeletconfig.MemoryStatic,
			"No memory checkpoint" + where + ": memory that init containers hold will look free, and the split of memory that spans zones is a guess", nil},
		{"devices", in.Checkpoints.Devices == nil && len(report.Devices) > 0,
			"No device checkpoint" + where + ": devices that init containers keep will look free, and changes in health are seen only on the timer", nil},
		{"policies", k.CPUPolicy != in.Kubelet.CPUPolicy || k.MemoryPolicy != in.Kubelet.MemoryPolicy,
			"The kubelet's managers do not match its configuration; publishing what they do: CPU policy " + k.CPUPolicy + ", memory policy " + k.MemoryPolicy, nil},
	} {
		if n.applies {
			s.status.note(ctx, n.note, n.message, n.err)
		} else {
			s.status.forget(n.note)
		}
	}
}
