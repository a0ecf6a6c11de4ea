package updater

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/kubeletconfig"
	"github.com/numafit/numafit/internal/updater/kubeletfiles"
)

// The sources of the kubelet's configuration, as the NRT names them.
const (
	fromConfigz = "configz"
	fromFile    = "file"
)

// configzGrace is how long a kubelet that serves podresources may fail at /configz before its config file
// stands in. A kubelet that is starting opens its port within that time, and only /configz shows its flags.
const configzGrace = 30 * time.Second

// settings follows the kubelet's configuration, from a file or from /configz.
type settings struct {
	// configz is nil if the file is the only source. Otherwise the file, if any, is the fallback.
	configz *kubeletconfig.Configz
	files   kubeletfiles.Source
	// fallback is the path of that file.
	fallback string

	kubelet nrt.Kubelet
	source  string
	// usable says that kubelet is what the running kubelet has, and outdated that the last read failed.
	usable, outdated bool
	// since is when the running kubelet was first reached.
	since time.Time
	// whyFallback is the failure of /configz that the file stands in for, or nil if it does not.
	whyFallback error
}

func newSettings(o *Options, files kubeletfiles.Source) (*settings, error) {
	if _, isFile := o.configFile(); isFile {
		return &settings{files: files}, nil
	}
	if u, err := url.Parse(o.KubeletConfigURI); err != nil || u.Scheme != "https" || u.Host == "" {
		return nil, fmt.Errorf("the kubelet config URI %q must be file://PATH or https://HOST:PORT/configz", o.KubeletConfigURI)
	}
	if o.KubeletConfigDir != "" && o.fallbackFile() == "" {
		return nil, errors.New("a drop-in folder needs a kubelet config file: /configz has the drop-ins merged already")
	}
	configz := &kubeletconfig.Configz{
		URL: o.KubeletConfigURI, NodeName: o.NodeName, OwnCertificate: files.Certificate,
		CAFile: o.KubeletCAFile, Insecure: o.KubeletInsecureTLS, TokenFile: o.KubeletTokenFile,
	}
	if o.Cluster != nil {
		configz.Cluster = o.Cluster.TLSClientConfig
	}
	return &settings{configz: configz, files: files, fallback: o.fallbackFile()}, nil
}

// kubeletStarted forgets the previous kubelet's settings.
func (s *settings) kubeletStarted(now time.Time) { s.usable, s.since = false, now }

// refresh reads the configuration if it may have changed. A kubelet reads its own only when it starts, so
// after a failure the last one stays usable until then.
func (s *settings) refresh(ctx context.Context, now time.Time, resync bool) error {
	if s.configz != nil && s.usable && !resync && !s.outdated {
		return nil
	}
	kubelet, source, err := s.read(ctx, now)
	s.outdated = err != nil
	if s.outdated {
		return fmt.Errorf("reading the kubelet's configuration: %w", err)
	}
	s.kubelet, s.source, s.usable = kubelet, source, true
	return nil
}

func (s *settings) read(ctx context.Context, now time.Time) (kubelet nrt.Kubelet, source string, err error) {
	if s.configz == nil {
		kubelet, err = s.files.Settings()
		return kubelet, fromFile, err
	}
	kubelet, err = s.configz.Fetch(ctx)
	lasting := errors.Is(err, kubeletconfig.ErrUnusable) || now.Sub(s.since) >= configzGrace
	switch {
	case err == nil:
		s.whyFallback = nil
		return kubelet, fromConfigz, nil
	case s.usable && s.source == fromFile:
		// The file is read once for each run of the kubelet, which does not see later edits either.
		return s.kubelet, fromFile, nil
	case s.usable || !lasting:
		return kubelet, fromConfigz, err
	}
	fileErr := errors.New("none is set")
	if s.fallback != "" {
		kubelet, fileErr = s.files.Settings()
	}
	if fileErr != nil {
		return kubelet, fromFile, fmt.Errorf("%w, and the fallback file cannot be used: %w. "+
			"Name the kubelet's config file with -kubelet-config-fallback, or the CA of its certificate with -kubelet-ca-file "+
			"(in the chart, updater.kubeletConfigFile or updater.kubeletCAConfigMap)", err, fileErr)
	}
	s.whyFallback = err
	return kubelet, fromFile, nil
}
