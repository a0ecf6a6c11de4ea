package config

import (
	"flag"
	"slices"
	"strings"
	"testing"
)

func TestTheArgumentsOfNFDsManifests(t *testing.T) {
	for _, tc := range []struct {
		name, command, args string
		ports               []int
		controllers         []string
		warnings            int
	}{{
		name: "the v0.15 chart", command: nfdMaster,
		args:  "-crd-controller=true -resync-period=2h -nfd-api-parallelism=5 -metrics=8081",
		ports: []int{8080, 8081, 8082}, controllers: []string{Features},
	}, {
		name: "the v0.16 chart with TLS", command: nfdMaster,
		args: "-crd-controller=true -featurerules-controller=true -ca-file=ca.crt -key-file=tls.key -cert-file=tls.crt " +
			"-feature-gates=NodeFeatureAPI=true -feature-gates=NodeFeatureGroupAPI=false -metrics=8081",
		ports: []int{8080, 8081, 8082}, controllers: []string{Features}, warnings: 3,
	}, {
		name: "the v0.17 chart with other ports and groups", command: nfdMaster,
		args:  "-enable-leader-election -feature-gates=NodeFeatureGroupAPI=true -feature-gates=NodeFeatureAPI=true -metrics=9001 -grpc-health=9002",
		ports: []int{9001, 9002}, controllers: []string{Features, Groups},
	}, {
		name: "the v0.19 chart", command: nfdMaster,
		args:  "-enable-leader-election -feature-gates=NodeFeatureGroupAPI=false -port=8080",
		ports: []int{8080}, controllers: []string{Features},
	}, {
		name: "kustomize, of any release", command: nfdMaster,
		ports: []int{8080, 8081, 8082}, controllers: []string{Features},
	}, {
		name: "metrics switched off", command: nfdMaster,
		args:  "-metrics=0",
		ports: []int{8080, 8082}, controllers: []string{Features},
	}, {
		name: "gc, of any release", command: nfdGC,
		args:  "-gc-interval=1h",
		ports: []int{8080, 8081}, controllers: []string{GC},
	}, {
		name: "the controller under its own name", command: "controller",
		ports: []int{8080}, controllers: []string{GC, Hold},
	}} {
		t.Run(tc.name, func(t *testing.T) {
			c, err := Parse(flag.NewFlagSet(tc.command, flag.ContinueOnError), strings.Fields("-config= "+tc.args))
			if err != nil {
				t.Fatal(err)
			}
			var ports []int
			for _, port := range c.Ports {
				ports = append(ports, port.Number)
			}
			if !slices.Equal(ports, tc.ports) || !slices.Equal(c.Controllers, tc.controllers) || len(c.Warnings) != tc.warnings {
				t.Errorf("got the ports %v, the controllers %v and the warnings %q", ports, c.Controllers, c.Warnings)
			}
		})
	}
}

func TestAutoDefaultNsCountsOnlyWhereNFDStillReadIt(t *testing.T) {
	for portFlag, want := range map[string]bool{"-metrics=8081": true, "-port=8080": false} {
		t.Run(portFlag, func(t *testing.T) {
			c, err := Parse(flag.NewFlagSet(nfdMaster, flag.ContinueOnError), []string{"-config=", "-options=autoDefaultNs: false", portFlag})
			if err != nil {
				t.Fatal(err)
			}
			if warned := len(c.Warnings) > 0; c.DisableAutoPrefix != want || warned == want {
				t.Errorf("DisableAutoPrefix is %t, and the warnings are %q", c.DisableAutoPrefix, c.Warnings)
			}
		})
	}
}
