// Package check finds what is wrong with an installation.
//
// The JSON form of its types is promised to users: fields may be added, but
// never renamed or removed.
package check

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/numafit/numafit/internal/cli/cluster"
	"github.com/numafit/numafit/internal/cli/term"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/placement"
)

// Report is the answer of kubectl numa check.
type Report struct {
	// OK is set if there are no findings.
	OK       bool      `json:"ok"`
	Nodes    int       `json:"nodes"`
	Findings []Finding `json:"findings"`
	// NotChecked says what could not be checked, and why. It does not affect OK.
	NotChecked []string `json:"notChecked,omitempty"`
}

// Finding is one kind of problem, with everything that has it.
type Finding struct {
	// Check is a short label from a fixed set.
	Check   string `json:"check"`
	Message string `json:"message"`
	Fix     string `json:"fix"`
	Items   []Item `json:"items,omitempty"`
	// Workloads are those that suffer from a setting, each as its kind and namespace/name.
	Workloads []string `json:"workloads,omitempty"`
}

// Item is a node, a pod as namespace/name, or whatever else the finding is about.
type Item struct {
	Name   string `json:"name"`
	Detail string `json:"detail,omitempty"`
	// Config is the lines of the node's kubelet config that would fix it.
	Config string `json:"config,omitempty"`
}

// Options says what counts as a problem.
type Options struct {
	// SchedulerNames are numafit's profiles. There must be at least one.
	SchedulerNames []string
	// Since is how far back rejections count.
	Since time.Duration
	// Earlier, if set, is the same cluster a moment before.
	Earlier *cluster.Cluster
	// Schedulers comes from FindSchedulers.
	Schedulers *Schedulers
}

type checker struct {
	*cluster.Cluster
	Options
	sim        *placement.Simulator
	findings   []Finding
	notChecked []string
}

// New runs every check.
func New(c *cluster.Cluster, options Options) *Report {
	k := &checker{Cluster: c, Options: options, sim: c.Simulator(), findings: []Finding{}}
	k.checkPrograms()
	if c.NoCRD {
		k.findings = append(k.findings, Finding{
			Check:   "no_crd",
			Message: "The NodeResourceTopology CRD is not installed",
			Fix:     "Install numafit's chart, or apply the CRD in crds/. Until then no node has NUMA data.",
		})
	} else {
		k.checkData()
		k.checkSettings()
		k.checkKubeletFaults()
		k.checkUnsettled()
		k.checkLimits()
		k.checkCosts()
	}
	k.checkPods()
	k.checkServices()
	k.checkClaims()
	k.checkRunning()
	k.checkNewerFeatures()
	return &Report{OK: len(k.findings) == 0, Nodes: len(c.NodeInfos), Findings: k.findings, NotChecked: k.notChecked}
}

func (k *checker) add(f Finding) {
	if len(f.Items) > 0 {
		slices.SortFunc(f.Items, func(a, b Item) int { return strings.Compare(a.Name, b.Name) })
		k.findings = append(k.findings, f)
	}
}

// nodes returns the existing nodes that have a problem.
func (k *checker) nodes(test func(*cluster.NodeInfo) (detail string, found bool)) []Item {
	var items []Item
	for _, info := range k.NodeInfos {
		if detail, found := test(info); found && !k.Orphan(info) {
			items = append(items, Item{Name: info.Name, Detail: detail})
		}
	}
	return items
}

func (k *checker) checkData() {
	k.add(Finding{
		Check:   "no_topology",
		Message: "Nodes with no NodeResourceTopology",
		Fix:     "Check that nrt-updater runs there, and read its log. Pods are bound to such nodes unchecked.",
		Items: k.nodes(func(info *cluster.NodeInfo) (string, bool) {
			if slices.Contains(k.Replaced, info.Name) {
				return "the one under its name is owned by another Node object", true
			}
			return "", info.View.Data() == fit.DataNone
		}),
	})
	k.add(Finding{
		Check:   "invalid_topology",
		Message: "Nodes with an invalid NodeResourceTopology",
		Fix:     "Fix or replace its publisher. Pinned pods are kept off such nodes.",
		Items: k.nodes(func(info *cluster.NodeInfo) (string, bool) {
			if info.View.Fault == nil {
				return "", false
			}
			return info.View.Fault.Error(), true
		}),
	})
	k.add(Finding{
		Check:   "counts_only",
		Message: "Nodes with counts only",
		Fix:     "Make nrt-updater their only publisher, with the right to watch pods. Counts alone cannot predict every rejection.",
		Items: k.nodes(func(info *cluster.NodeInfo) (string, bool) {
			if s := info.View.Snapshot; s != nil && !s.Exact {
				return s.Warning, true
			}
			return "", false
		}),
	})
}

func (k *checker) checkSettings() {
	withSettings := func(test func(numa.Settings) (string, bool)) []Item {
		return k.nodes(func(info *cluster.NodeInfo) (string, bool) {
			if info.View.Snapshot == nil {
				return "", false
			}
			return test(info.View.Snapshot.Machine.Settings())
		})
	}
	k.add(Finding{
		Check:   "policy_none",
		Message: "Nodes with topology manager policy none",
		Fix:     "Set topologyManagerPolicy in the kubelet's config. Under none the kubelet aligns nothing.",
		Items:   withSettings(func(s numa.Settings) (string, bool) { return "", s.Policy == numa.PolicyNone }),
	})
	k.add(Finding{
		Check:   "unmodelled",
		Message: "Nodes with a kubelet version or settings that are not modelled",
		Fix: fmt.Sprintf("Run a kubelet from 1.%d to 1.%d and turn such settings off, or accept that pods which would fit may have to wait.",
			numa.OldestMinor, numa.NewestMinor),
		Items: withSettings(func(s numa.Settings) (string, bool) { return strings.Join(s.Unmodelled, ", "), len(s.Unmodelled) > 0 }),
	})

	var fromFile []string
	for _, info := range k.NodeInfos {
		if s := info.View.Snapshot; s != nil && s.ConfigSource == nrt.ConfigFromFile && !k.Orphan(info) {
			fromFile = append(fromFile, info.Name)
		}
	}
	if len(fromFile) > 0 {
		k.skip("the kubelet's flags on %s: the updater had only its config file, so verdicts are wrong if a flag such as --topology-manager-scope overrides that",
			term.Names(fromFile, false))
	}
}
