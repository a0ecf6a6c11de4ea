// Kubectl-numa is a kubectl plugin that shows NUMA zones, explains why a pod
// does not fit them, and checks a numafit installation.
package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // As kubectl has them.

	"github.com/numafit/numafit/internal/cli"
)

func main() {
	args := os.Args[1:]
	// kubectl completes a plugin's arguments by running a program of this name,
	// so a link to this one is all that it takes.
	if filepath.Base(os.Args[0]) == "kubectl_complete-numa" {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	os.Exit(cli.Run(context.Background(), args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}
