// Command sandbox runs numafit against a real API server and the kubelet's real admission code, on
// loopback and without root.
package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/numafit/numafit/internal/sandbox/controlplane"
	"github.com/numafit/numafit/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	root := &cobra.Command{Use: "sandbox", Version: version.Version, SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(controlPlaneCommand())
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
}

// controlPlaneCommand is the child that a sandbox.Cluster starts, with its listener as descriptor 3.
func controlPlaneCommand() *cobra.Command {
	return &cobra.Command{
		Use: "control-plane DIR [kube-apiserver flags]", Hidden: true,
		Args: cobra.MinimumNArgs(1), DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			listener, err := net.FileListener(os.NewFile(3, "listener"))
			if err != nil {
				return fmt.Errorf("taking over the parent's listener: %w", err)
			}
			return controlplane.Run(cmd.Context(), listener, args[0], args[1:])
		},
	}
}
