package install

import (
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// prometheus is a real one, on loopback.
type prometheus struct {
	*sandbox.Process
	h *harness.Harness
}

// startPrometheus waits until every target has been scraped, so that no counter's start is missed.
func startPrometheus(h *harness.Harness, path string, targets map[string]*sandbox.Process) prometheus {
	ca, _, _ := h.TLSFiles()
	config := "global: {scrape_interval: 1s}\nscrape_configs:\n"
	for name, target := range targets {
		scheme, address, _ := strings.Cut(target.URL, "://")
		config += fmt.Sprintf("- {job_name: %[1]s, scheme: %s, tls_config: {ca_file: %q}, static_configs: [{targets: [%q], labels: {node: %[1]s}}]}\n",
			name, scheme, ca, address)
	}
	port, err := sandbox.FreePort()
	h.Must(err)
	address := fmt.Sprint("127.0.0.1:", port)
	p := prometheus{h: h, Process: h.Run(sandbox.Command{Name: path, URL: "http://" + address, Args: []string{
		"--config.file=" + writeTemp(h.T, config), "--storage.tsdb.path=" + h.T.TempDir(), "--web.listen-address=" + address,
	}})}
	p.waitFor("the targets", fmt.Sprint("up=", len(targets)), dashboardTarget{"sum(up)", "up"})
	return p
}

type dashboardTarget struct{ Expr, LegendFormat string }

// waitFor waits until a panel's lines, as "legend=value" in order, match a pattern. Counts
// are rounded as Grafana shows them. A rate is only told from 0, by "+".
func (p prometheus) waitFor(title, want string, targets ...dashboardTarget) {
	p.h.T.Helper()
	p.h.Eventually(func() error {
		var lines []string
		for _, target := range targets {
			expr := strings.NewReplacer("$__rate_interval", "10m", "$__range", "10m").Replace(target.Expr)
			body, err := p.Get(p.h.T.Context(), "/api/v1/query?query="+url.QueryEscape(expr))
			if err != nil {
				return err
			}
			var reply struct {
				Data struct {
					Result []struct {
						Metric map[string]string
						Value  [2]json.Number
					}
				}
			}
			if err := json.Unmarshal([]byte(strings.ReplaceAll(body, `"NaN"`, `"-1"`)), &reply); err != nil {
				return err
			}
			for _, series := range reply.Data.Result {
				legend := target.LegendFormat
				for label, value := range series.Metric {
					legend = strings.ReplaceAll(legend, "{{"+label+"}}", value)
				}
				value, _ := series.Value[1].Float64()
				shown := strconv.Itoa(int(math.Round(value)))
				if value > 0 && strings.Contains(expr, "rate(") {
					shown = "+"
				}
				lines = append(lines, legend+"="+shown)
			}
		}
		slices.Sort(lines)
		if got := strings.Join(lines, "; "); !regexp.MustCompile("^" + want + "$").MatchString(got) {
			return fmt.Errorf("%s shows %q, want %q", title, got, want)
		}
		return nil
	})
}

func TestEveryPanelShowsWhatItsTitleSays(t *testing.T) {
	path, err := exec.LookPath("prometheus")
	if err != nil {
		t.Skip("prometheus is not installed")
	}
	t.Parallel()
	h := harness.Own(t, sandbox.Options{})
	install(h, "")
	spec := harness.Zones(7, 7)
	for i := range 4 {
		spec.Machine.Devices = append(spec.Machine.Devices, kubelet.Device{Resource: pods.GPU, ID: fmt.Sprint("gpu-", i), Zones: []int{i % 2}})
	}
	gpus, spare := h.AddNode(spec), h.AddNode(harness.Zones(5, 5))
	replica := sandbox.SchedulerOptions{LeaderElection: true, StockProfile: true, Edit: func(config map[string]any) {
		config["profiles"] = append(config["profiles"].([]any), map[string]any{
			"schedulerName": "observing",
			"plugins":       map[string]any{"multiPoint": map[string]any{"enabled": []any{map[string]any{"name": "NodeResourceTopologyMatch"}}}},
			"pluginConfig":  []any{map[string]any{"name": "NodeResourceTopologyMatch", "args": map[string]any{"mode": "Observe"}}},
		})
	}}
	leader := h.StartScheduler(replica)
	h.WaitMetric(leader, 1, "numafit_leader")
	p := startPrometheus(h, path, map[string]*sandbox.Process{
		"leader": leader, "standby": h.StartScheduler(replica), "controller": startController(h, spare).Process,
		"gpus": h.StartUpdater(gpus), "spare": h.StartUpdater(spare),
	})

	// The stock scheduler and numafit each put a pod into one zone of the node with GPUs.
	stock, onGPUs := pods.Scheduler(v1.DefaultSchedulerName), pods.Selecting(v1.LabelHostname, gpus.Name)
	trainer := pods.App("app", pods.CPU(4), pods.GPUs(1))
	for _, pod := range []*v1.Pod{pods.New("theirs", trainer, stock), pods.New("ours", trainer)} {
		gpus.Pause()
		pod = h.WaitBound(h.Create(pod))
		h.WaitMetric(leader, 1, "numafit_pods_in_flight")
		gpus.Resume()
		h.WaitRunning(pod)
		h.WaitMetric(leader, 0, "numafit_pods_in_flight")
	}
	// Six more fit only the totals. The two that want no GPU, which the test binds, could have gone to the other node.
	for i := range 6 {
		pod := pods.New(fmt.Sprint("rejected-", i), trainer, stock)
		if i < 2 {
			pod = pods.Pinned(pod.Name, 4, pods.Scheduler("by-hand"))
		}
		if pod = h.Create(pod); i < 2 {
			h.Must(h.Client.CoreV1().Pods(pod.Namespace).Bind(t.Context(), &v1.Binding{ObjectMeta: pod.ObjectMeta, Target: v1.ObjectReference{Name: gpus.Name}}, metav1.CreateOptions{}))
		}
		h.WaitRejected(pod)
	}
	h.WaitRejected(h.Create(pods.Pinned("observed", 4, onGPUs, pods.Scheduler("observing"))))
	h.WaitUnschedulable(h.Create(pods.New("waiting", trainer)))
	h.WaitRunning(h.Create(pods.New("unpinned", pods.App("app"), pods.Burstable(), pods.OnNode(spare.Name), pods.Annotation("numafit.io/alignment", "restricted"))))

	want := map[string]string{
		"Running pods that are not aligned": "not_pinned=1; split=0; unknown_annotation=0",

		"Whole zones free":       "Whole zones free=2",
		"Stranded":               "cpu=4; example.com/gpu=1",
		"Waiting pods":           "Waiting pods=1",
		"Oldest waiting pod":     `Oldest waiting pod=[1-9]\d*`,
		"CPUs":                   "allocatable=24; free=15; stranded=4", // The controller's pod requests a part of a CPU.
		"Devices":                "example.com/gpu allocatable=4; example.com/gpu free=2; example.com/gpu stranded=1",
		"Waiting pods by reason": "no_zone=1",
		"How long pods waited":   `99th percentile=\+; median=\+`,

		"The kubelets rejected": "rejected=6",
		"numafit foresaw":       "foreseen=6",
		"and had a node for":    "perhaps=0; surely=2",
		"False alarms":          "false alarms=0",
		"Judged bindings":       "predicted admitted, was admitted=1; predicted rejected, was rejected=6",
		"Zones as predicted":    "match=1; mismatch=0",

		"Kubelet rejections":                           "Kubelet rejections=1",
		"Pods in flight":                               "Pods in flight=0",
		"Oldest unsettled node":                        "Oldest unsettled node=0",
		"Nodes with unusable data":                     "Nodes with unusable data=0",
		"Refusals by reason":                           `no_zone=\+`,
		"Predicted against observed placement":         `match=\+; mismatch=0`,
		"Kubelet rejections by reason":                 `(\w+=0; )+TopologyAffinityError=1; \w+=0`,
		"Nodes by kind of data":                        "counts=0; exact=2; invalid=0; none=0; unmodelled=0",
		"In flight":                                    "pods in flight=0; unsettled nodes=0",
		"Mode Observe: pods bound against the verdict": "no_zone=1",
		"Scans and writes":                             `scans: error=0; scans: ok=\+; scans: unsettled=.; writes: nodefeature=0; writes: noderesourcetopology=\+`,
		"Errors":                                       "controller: gc=0; controller: nodes=0",
		"Time since the last good scan":                `gpus=\d\d?; spare=\d\d?`,
	}
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []dashboardTarget
		}
	}
	h.Must(json.Unmarshal([]byte(readFile(t, dashboardFile)), &dashboard))
	for _, panel := range dashboard.Panels {
		if _, expected := want[panel.Title]; !expected && len(panel.Targets) > 0 {
			t.Fatalf("the test does not say what the panel %q should show", panel.Title)
		}
		p.waitFor(panel.Title, want[panel.Title], panel.Targets...)
	}
}
