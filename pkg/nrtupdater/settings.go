package nrtupdater

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/cluster"
	"github.com/numafit/numafit/internal/updater/kubeletconfig"
)

// settings follows the kubelet's configuration, from a file or from /configz.
type settings struct {
	file, dropIns string
	configz       *kubeletconfig.Configz

	kubelet nrt.Kubelet
	// usable says that kubelet is what the running kubelet has, and outdated that the last read failed.
	usable, outdated bool
}

func newSettings(o *Options) (*settings, error) {
	// A path is taken as it is typed: it is not likely to be escaped, and may well be relative.
	if path, ok := strings.CutPrefix(o.KubeletConfigURI, "file://"); ok && path != "" {
		return &settings{file: path, dropIns: o.KubeletConfigDir}, nil
	}
	if u, err := url.Parse(o.KubeletConfigURI); err != nil || u.Scheme != "https" || u.Host == "" {
		return nil, fmt.Errorf("the kubelet config URI %q must be file://PATH or https://HOST:PORT/configz", o.KubeletConfigURI)
	}
	if o.KubeletConfigDir != "" {
		return nil, errors.New("a drop-in folder needs a file:// kubelet config URI: /configz has the drop-ins merged already")
	}
	return &settings{configz: &kubeletconfig.Configz{
		URL:               o.KubeletConfigURI,
		CAFile:            o.KubeletCAFile,
		TokenFile:         o.KubeletTokenFile,
		ClientCertificate: cluster.ClientCertificate(o.Cluster),
	}}, nil
}

// refresh reads the configuration if it may have changed. A kubelet reads its own only when it starts, so
// after a failure the last one stays usable until then.
func (s *settings) refresh(ctx context.Context, restarted, timed bool) error {
	s.usable = s.usable && !restarted
	var kubelet nrt.Kubelet
	var err error
	switch {
	case s.configz == nil:
		kubelet, err = kubeletconfig.ReadFile(s.file, s.dropIns)
	case timed || s.outdated || !s.usable:
		kubelet, err = s.configz.Fetch(ctx)
	default:
		return nil
	}
	if s.outdated = err != nil; s.outdated {
		return fmt.Errorf("reading the kubelet's configuration: %w", err)
	}
	s.kubelet, s.usable = kubelet, true
	return nil
}
