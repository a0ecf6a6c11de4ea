// Command nrt-updater publishes the NodeResourceTopology of the node that it runs on. It takes the flags,
// environment and config file of nfd-topology-updater; docs/updater.md describes them.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/updater"
	"github.com/numafit/numafit/internal/version"
)

const program = "nrt-updater"

func main() {
	// The runtime keeps memory for each processor, and these nodes have hundreds.
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > 2 {
		runtime.GOMAXPROCS(2)
	}
	f, err := parseFlags(os.Args[1:], host{command: filepath.Base(os.Args[0]), root: "/", getenv: os.Getenv}, os.Stderr)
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
	if f.serveFiles {
		klog.InfoS("Serving the kubelet's files", "version", version.Version, "socket", f.options.KubeletFilesSocket)
		return updater.ServeKubeletFiles(ctx, f.options)
	}
	options, err := f.resolve(os.Stdout)
	if err != nil {
		return err
	}
	u, err := updater.New(options)
	if err != nil {
		return err
	}
	if f.oneshot {
		return u.RunOnce(ctx)
	}

	servers, ctx := errgroup.WithContext(ctx)
	port, err := f.ports.serve(ctx, servers, u.Handler())
	if err == nil {
		klog.InfoS("Started", "version", version.Version, "node", options.NodeName, "port", port)
		u.Run(ctx)
	}
	stop()
	return errors.Join(err, servers.Wait())
}
