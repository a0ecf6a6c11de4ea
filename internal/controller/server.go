package controller

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/numafit/numafit/internal/controller/metrics"
	"github.com/numafit/numafit/internal/version"
)

var buildInfo = metrics.Factory.NewGaugeVec(prometheus.GaugeOpts{
	Name: "build_info", Help: "Always 1; the label is the version of the controller.",
}, []string{"version"})

// newServer serves the probes and the metrics on one port, as nfd-master does.
func newServer(port int, ready func() bool) (*manager.Server, error) {
	listener, err := net.Listen("tcp", ":"+strconv.Itoa(port))
	if err != nil {
		return nil, fmt.Errorf("-port: %w", err)
	}
	buildInfo.WithLabelValues(version.Version).Set(1)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(runtimemetrics.Registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", healthz.CheckHandler{Checker: healthz.Ping})
	mux.Handle("GET /readyz", healthz.CheckHandler{Checker: func(*http.Request) error {
		if !ready() {
			return errors.New("a CRD is missing or a cache has not synced; the log says which")
		}
		return nil
	}})
	return &manager.Server{
		Name:            "health and metrics",
		Listener:        listener,
		Server:          &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second},
		ShutdownTimeout: new(5 * time.Second),
	}, nil
}
