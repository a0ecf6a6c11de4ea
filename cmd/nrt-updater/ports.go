package main

import "github.com/numafit/numafit/internal/health"

// What nfd-topology-updater was called, and where it listened by default, up to NFD v0.17.
const (
	nfdCommand        = "nfd-topology-updater"
	nfdMetricsPort    = 8081
	nfdGRPCHealthPort = 8082
)

// portFlags are the values of -port, -metrics and -grpc-health.
type portFlags struct{ port, metrics, grpcHealth int }

// ports returns where to listen. That includes the ports which the manifests of NFD v0.15 to v0.17 rely on
// without naming them. Their charts pass -metrics, and their kustomize files pass nothing. Later charts pass -port.
func (f portFlags) ports(command string, given map[string]bool) []health.Port {
	ports := []health.Port{{Flag: "-port", Number: f.port}}
	if !given["port"] && (given["metrics"] || command == nfdCommand) {
		if given["metrics"] {
			ports = nil // Those charts may use the host's network, where 8080 could be someone else's.
		} else {
			f.metrics = nfdMetricsPort
		}
		if !given["grpc-health"] {
			f.grpcHealth = nfdGRPCHealthPort
		}
	}
	ports = health.AddNFDPort(ports, "-metrics", f.metrics)
	return health.AddNFDPort(ports, "-grpc-health", f.grpcHealth)
}
