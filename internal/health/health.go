// Package health serves the probes and metrics of the updater and the controller.
package health

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	grpchealth "google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"k8s.io/klog/v2"
)

// Handler serves /healthz, /readyz and /metrics. unready returns the reasons why the program is not
// ready, if any. /healthz always passes: both programs wait out their faults, and a restart cures none.
func Handler(metrics prometheus.Gatherer, unready func() []string) http.Handler {
	ok := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", ok)
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if reasons := unready(); len(reasons) > 0 {
			http.Error(w, strings.Join(reasons, "\n"), http.StatusServiceUnavailable)
			return
		}
		ok(w, r)
	})
	// A compressor takes more memory than the page that it would shorten.
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{DisableCompression: true}))
	return mux
}

// Port is a port to listen on, and the flag that asked for it. The number 0 takes a free port.
type Port struct {
	Flag   string
	Number int
}

// AddNFDPort adds the port of one of NFD's older flags, unless it is there already or is 0, which NFD takes for none.
func AddNFDPort(ports []Port, flag string, number int) []Port {
	if number == 0 || slices.ContainsFunc(ports, func(p Port) bool { return p.Number == number }) {
		return ports
	}
	return append(ports, Port{flag, number})
}

// Serve calls run, and serves handler and the gRPC health check until run returns. Every port serves
// both, since NFD's releases disagree on which port is for what. If a port fails, run's context ends.
func Serve(ctx context.Context, ports []Port, handler http.Handler, run func(context.Context) error) error {
	// NFD's charts use this check for liveness too, so it always passes, as /healthz does.
	check := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(check, grpchealth.NewServer())
	mux := http.NewServeMux()
	mux.Handle("POST "+grpc_health_v1.Health_Check_FullMethodName, check)
	mux.Handle("/", handler)

	server := &http.Server{Handler: mux, Protocols: &http.Protocols{}, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true) // for the kubelet's gRPC probe
	defer server.Close()

	group, ctx := errgroup.WithContext(ctx)
	for _, port := range ports {
		listener, err := net.Listen("tcp", ":"+strconv.Itoa(port.Number))
		if err != nil {
			return fmt.Errorf("%s: %w", port.Flag, err)
		}
		klog.FromContext(ctx).Info("Serving the probes and metrics", "flag", port.Flag, "port", listener.Addr().(*net.TCPAddr).Port)
		group.Go(func() error {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return fmt.Errorf("serving %s: %w", port.Flag, err)
			}
			return nil
		})
	}
	group.Go(func() error {
		defer server.Close()
		return run(ctx)
	})
	return group.Wait()
}
