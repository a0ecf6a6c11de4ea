// Command nrt-updater publishes the NodeResourceTopology of the node that it runs on. It takes the flags,
// environment and config file of nfd-topology-updater; docs/updater.md describes them.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/version"
	"github.com/numafit/numafit/pkg/nrtupdater"
)

const program = "nrt-updater"

func main() {
	// The runtime keeps memory for each processor, and these nodes have hundreds.
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > 2 {
		runtime.GOMAXPROCS(2)
	}
	f, err := parseFlags(os.Args[1:], host{root: "/", getenv: os.Getenv}, os.Stderr)
	switch {
	case errors.Is(err, flag.ErrHelp):
		return
	case err != nil:
		os.Exit(2)
	case f.version:
		fmt.Println(program, version.Version)
		return
	}
	err = run(f)
	klog.Flush()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", program, err)
		os.Exit(1)
	}
}

func run(f *flags) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	options, err := f.resolve(os.Stdout)
	if err != nil {
		return err
	}
	updater, err := nrtupdater.New(options)
	if err != nil {
		return err
	}
	if f.oneshot {
		return updater.RunOnce(ctx)
	}

	listener, err := net.Listen("tcp", ":"+strconv.Itoa(f.port))
	if err != nil {
		return fmt.Errorf("-port: %w", err)
	}
	server := &http.Server{Handler: updater.Handler(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(listener)
		stop()
	}()
	klog.InfoS("Started", "version", version.Version, "node", options.NodeName, "port", listener.Addr().(*net.TCPAddr).Port)
	updater.Run(ctx)
	closeErr := server.Close()
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving probes and metrics: %w", err)
	}
	return closeErr
}
