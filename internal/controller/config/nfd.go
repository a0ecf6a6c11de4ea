package config

import (
	"errors"
	"flag"
	"fmt"

	"github.com/numafit/numafit/internal/health"
)

// This file lets the controller run in NFD's own Deployments, from v0.15 on, when only their image
// is changed. It follows cmd/nfd-master/main.go and the chart's templates/master.yaml.

// The names under which those Deployments start the command.
const (
	nfdMaster = "nfd-master"
	nfdGC     = "nfd-gc"
)

// The default ports of NFD before v0.18, which serves everything on -port.
const (
	oldMetricsPort = 8081
	oldHealthPort  = 8082
)

// oldFlags are the flags that NFD dropped by v0.18.
type oldFlags struct {
	metrics, grpcHealth           int
	nodeFeatureAPI, crdController bool
	resourceLabels                string
}

// tlsFlags secured the gRPC API over which nfd-worker once reported.
var tlsFlags = []string{"ca-file", "cert-file", "key-file", "verify-node-name"}

func (o *oldFlags) define(fs *flag.FlagSet) {
	const ignored = "accepted for NFD's older charts, and ignored"
	fs.IntVar(&o.metrics, "metrics", 0, "a `port` that serves the same as -port, and replaces its default; for NFD's older charts")
	fs.IntVar(&o.grpcHealth, "grpc-health", 0, "a further `port` that serves the same as -port; for NFD's older charts")
	fs.BoolVar(&o.nodeFeatureAPI, "enable-nodefeature-api", true, "accepted for NFD's older charts; it must be true")
	fs.BoolVar(&o.crdController, "crd-controller", true, "accepted for NFD's older charts; it must be true")
	fs.BoolVar(&o.crdController, "featurerules-controller", true, "an older name of -crd-controller")
	fs.StringVar(&o.resourceLabels, "resource-labels", "", "accepted for NFD's older charts; it must be empty")
	fs.String("ca-file", "", ignored)
	fs.String("cert-file", "", ignored)
	fs.String("key-file", "", ignored)
	fs.Bool("verify-node-name", false, ignored)
}

// apply gives the parsed flags their effect on c.
func (o *oldFlags) apply(c *Config, fs *flag.FlagSet) error {
	switch {
	case !o.nodeFeatureAPI:
		return errors.New("-enable-nodefeature-api=false: there is no gRPC API for nfd-worker, which has to write NodeFeatures")
	case !o.crdController:
		return errors.New("-crd-controller=false would leave every node unlabelled: set it to true (master.crdController in NFD's chart)")
	case o.resourceLabels != "":
		return errors.New("-resource-labels is not supported: use extendedResources in a NodeFeatureRule")
	}
	given := map[string]bool{}
	fs.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for _, name := range tlsFlags {
		if given[name] {
			c.Warnings = append(c.Warnings, fmt.Sprintf("-%s: there is no gRPC API for nfd-worker to secure", name))
		}
	}

	// From v0.18 on NFD's chart passes -port and no -metrics. Anything else may be an older
	// manifest, which probes and scrapes the old default ports without naming them.
	mayBeOld := c.InNFDsPlace && (given["metrics"] || !given["port"])
	if mayBeOld && !given["metrics"] {
		o.metrics = oldMetricsPort
	}
	if mayBeOld && !given["grpc-health"] && c.AsNFDMaster {
		o.grpcHealth = oldHealthPort
	}
	c.Ports = []health.Port{{Flag: "-port", Number: c.Port}}
	// The v0.15 chart probes the master's default port, though it may not pass -port.
	// Only the v0.17 chart passes -grpc-health, and it has no use for that port.
	probed := c.AsNFDMaster && !given["grpc-health"]
	if given["metrics"] && !given["port"] && !probed {
		c.Ports = nil
	}
	c.Ports = health.AddNFDPort(c.Ports, "-metrics", o.metrics)
	c.Ports = health.AddNFDPort(c.Ports, "-grpc-health", o.grpcHealth)

	switch {
	case c.AutoDefaultNs == nil || *c.AutoDefaultNs:
	case mayBeOld:
		c.DisableAutoPrefix = true
	default:
		c.Warnings = append(c.Warnings, "autoDefaultNs: use -feature-gates=DisableAutoPrefix=true")
	}
	return nil
}
