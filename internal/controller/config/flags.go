package config

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
)

const defaultFile = "/etc/kubernetes/node-feature-discovery/nfd-master.conf"

// Parse defines the controller's flags in fs, and reads args. As in
// nfd-master, flags beat -options, which beats the file. The file's klog
// section goes to klog's flags, if the caller has defined them in fs.
//
// The name of fs is the name under which the command was started. As nfd-master
// it runs only features by default, and as nfd-gc only gc.
func Parse(fs *flag.FlagSet, args []string) (*Config, error) {
	c := Default()
	switch fs.Name() {
	case nfdMaster:
		c.Controllers, c.InNFDsPlace, c.AsNFDMaster = []string{Features}, true, true
	case nfdGC:
		c.Controllers, c.InNFDsPlace = []string{GC}, true
	}
	c.define(fs)
	var old oldFlags
	old.define(fs)
	path := fs.String("config", defaultFile, "nfd-master's configuration `file`; the default may be absent")
	options := fs.String("options", "", "settings in the format of the configuration file, which they override")
	var gates []string
	const gatesUsage = "nfd-master's `gates`: DisableAutoPrefix=true leaves bare keys bare, NodeFeatureGroupAPI=true adds groups to features"
	// NFD's charts pass the flag once for each gate, so its values add up.
	fs.Func("feature-gates", gatesUsage, func(value string) error {
		gates = append(gates, splitList(value)...)
		return nil
	})

	if err := fs.Parse(args); err != nil {
		return nil, err
	}
	if fs.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q: the controller takes flags only", fs.Arg(0))
	}
	if c.Version {
		return c, nil
	}
	if err := c.readFile(*path); err != nil {
		return nil, err
	}
	if err := c.read("-options", []byte(*options)); err != nil {
		return nil, err
	}
	if err := c.setKlogFlags(fs); err != nil {
		return nil, err
	}
	// The first pass found the file; this one puts the flags back on top of it.
	if err := fs.Parse(args); err != nil {
		return nil, err
	}
	if err := c.setGates(gates); err != nil {
		return nil, err
	}
	if err := old.apply(c, fs); err != nil {
		return nil, err
	}
	if err := c.complete(); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) define(fs *flag.FlagSet) {
	fs.Var(list{&c.Controllers}, "controllers", "comma-separated `names` of the controllers to run: gc, hold, features, groups, capacity")
	fs.StringVar(&c.Kubeconfig, "kubeconfig", "", "kubeconfig `file`; empty means the pod's service account")
	fs.IntVar(&c.Port, "port", c.Port, "port of /healthz, /readyz, /metrics and the gRPC health check")
	fs.BoolVar(&c.EnableLeaderElection, "enable-leader-election", false, "work only while holding the lease, so that several replicas can run")
	fs.BoolVar(&c.Version, "version", false, "print the version and exit")
	fs.BoolVar(&c.NoPublish, "no-publish", false, "log what would change, but change no node or group, and create and delete nothing")
	fs.IntVar(&c.NfdAPIParallelism, "nfd-api-parallelism", c.NfdAPIParallelism, "workers of each controller")
	fs.Int64Var(&c.InformerPageSize, "informer-page-size", c.InformerPageSize, "objects per page when the API server cannot stream a list; 0 means no paging")

	fs.StringVar(&c.Instance, "instance", "", "`name` that keeps this instance's tracking annotations apart from another's")
	fs.BoolVar(&c.Prune, "prune", false, "remove every tracked label, annotation, extended resource and taint from all nodes, and exit")
	fs.BoolVar(&c.EnableTaints, "enable-taints", false, "let rules taint nodes")
	fs.Var(list{&c.ExtraLabelNs}, "extra-label-ns", "comma-separated label `namespaces` to allow even where they are denied")
	fs.Var(list{&c.DenyLabelNs}, "deny-label-ns", "comma-separated label `namespaces` to deny, each exact or *suffix")
	fs.StringVar(&c.LabelWhiteList, "label-whitelist", "", "`regexp` that a label's name, without its namespace, must match")
	fs.DurationVar(&c.ResyncPeriod.Duration, "resync-period", c.ResyncPeriod.Duration, "how often to evaluate every node and group afresh; 0 means never")

	fs.DurationVar(&c.GCInterval, "gc-interval", c.GCInterval, "how often gc looks for objects of nodes that are gone; 0 means at start only")
	fs.Int64Var(&c.GCListSize, "list-size", c.GCListSize, "objects per page when gc lists; 0 means no paging")

	fs.BoolVar(&c.ReleaseHolds, "release-holds", false, "remove the annotations that the hold controller has set from all nodes, and exit")
	c.CapacitySettings.define(fs)
}

func (c *Config) setGates(gates []string) error {
	groups := false
	for _, gate := range gates {
		name, value, _ := strings.Cut(gate, "=")
		on, err := strconv.ParseBool(strings.TrimSpace(value))
		if err != nil {
			return fmt.Errorf("-feature-gates: %q is not Name=true or Name=false", gate)
		}
		switch strings.TrimSpace(name) {
		case "DisableAutoPrefix":
			c.DisableAutoPrefix = on
		case "NodeFeatureGroupAPI":
			groups = on
		case "NodeFeatureAPI":
			if !on {
				return fmt.Errorf("-feature-gates: %s cannot be switched off", name)
			}
		default:
			return fmt.Errorf("-feature-gates: unknown gate %q: choose from DisableAutoPrefix and NodeFeatureGroupAPI", name)
		}
	}
	if groups && c.Runs(Features) && !c.Runs(Groups) {
		c.Controllers = append(c.Controllers, Groups)
	}
	return nil
}

// list is a comma-separated flag.
type list struct{ items *[]string }

func (l list) String() string {
	if l.items == nil {
		return ""
	}
	return strings.Join(*l.items, ",")
}

func (l list) Set(value string) error {
	*l.items = splitList(value)
	return nil
}

func splitList(value string) []string {
	var items []string
	for item := range strings.SplitSeq(value, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}
