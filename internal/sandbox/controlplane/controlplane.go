// Package controlplane runs etcd and the real kube-apiserver in one process. It is slow to link, so
// only cmd/sandbox imports it, and everything else starts that command as a child.
package controlplane

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"path/filepath"

	"github.com/spf13/pflag"
	"go.etcd.io/etcd/server/v3/embed"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"
)

// Run serves the Kubernetes API on the listener until the context ends. etcd keeps its data and
// its sockets in dir. The flags are kube-apiserver's.
func Run(ctx context.Context, listener net.Listener, dir string, flags []string) error {
	etcd, endpoint, err := startEtcd(ctx, dir)
	if err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	defer etcd.Close()

	opts := options.NewServerRunOptions()
	set := pflag.NewFlagSet("kube-apiserver", pflag.ContinueOnError)
	for _, group := range opts.Flags().FlagSets {
		set.AddFlagSet(group)
	}
	if err := set.Parse(append(flags, "--etcd-servers="+endpoint)); err != nil {
		return err
	}
	if err := opts.GenericServerRunOptions.ComponentGlobalsRegistry.Set(); err != nil {
		return err
	}
	opts.SecureServing.Listener = listener
	opts.SecureServing.BindPort = listener.Addr().(*net.TCPAddr).Port

	completed, err := opts.Complete(ctx)
	if err != nil {
		return err
	}
	if err := utilerrors.NewAggregate(completed.Validate()); err != nil {
		return err
	}
	return app.Run(ctx, completed)
}

// startEtcd listens on Unix sockets, which no other user can reach and no other cluster can clash with.
func startEtcd(ctx context.Context, dir string) (*embed.Etcd, string, error) {
	client := url.URL{Scheme: "unix", Path: filepath.Join(dir, "etcd.sock")}
	config := embed.NewConfig()
	config.Dir = filepath.Join(dir, "etcd")
	config.ListenClientUrls, config.AdvertiseClientUrls = []url.URL{client}, []url.URL{client}
	config.ListenPeerUrls = nil
	config.UnsafeNoFsync = true
	config.LogLevel = "error"
	// A lone member has nobody to wait for before it elects itself.
	config.TickMs, config.ElectionMs = 20, 100

	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return nil, "", err
	}
	select {
	case <-etcd.Server.ReadyNotify():
		return etcd, client.String(), nil
	case <-ctx.Done():
		etcd.Close()
		return nil, "", ctx.Err()
	}
}
