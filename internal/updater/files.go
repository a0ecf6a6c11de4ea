package updater

import (
	"context"
	"errors"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/numafit/numafit/internal/updater/kubeletfiles"
)

// ServeKubeletFiles reads the kubelet's files for an Updater in another process that has the same options,
// until ctx ends.
func ServeKubeletFiles(ctx context.Context, options Options) error {
	if options.KubeletFilesSocket == "" {
		return errors.New("no socket to serve the kubelet's files on")
	}
	return kubeletfiles.Serve(ctx, options.localFiles(), options.KubeletFilesSocket)
}

// kubeletFiles returns the updater's way to the kubelet's files.
func (o *Options) kubeletFiles() kubeletfiles.Source {
	if o.KubeletFilesSocket != "" {
		return kubeletfiles.NewClient(o.KubeletFilesSocket)
	}
	return o.localFiles()
}

func (o *Options) localFiles() *kubeletfiles.Local {
	files := &kubeletfiles.Local{StateDir: o.KubeletStateDir, DevicePluginDir: o.DevicePluginDir, DropIns: o.KubeletConfigDir}
	files.ConfigFile, files.WatchConfig = o.configFile()
	return files
}

// configFile returns the path of the kubelet's config file. It reports true if KubeletConfigURI names that
// file, and false if the file is the fallback.
func (o *Options) configFile() (string, bool) {
	// url.Parse would take the first element of a relative path for a host.
	path, isFile := strings.CutPrefix(o.KubeletConfigURI, "file://")
	if !isFile && strings.HasPrefix(path, "file:/") {
		path, isFile = strings.TrimPrefix(path, "file:"), true
	}
	if !isFile || path == "" {
		return o.fallbackFile(), false
	}
	// A % that starts no escape is part of the name.
	if decoded, err := url.PathUnescape(path); err == nil {
		path = decoded
	}
	return path, true
}

// fallbackFile returns the config file to read in place of /configz, or "" for none.
func (o *Options) fallbackFile() string {
	switch {
	case o.NoKubeletConfigFallback:
		return ""
	case o.KubeletConfigFallback == "" && o.KubeletStateDir != "":
		return filepath.Join(o.KubeletStateDir, "config.yaml")
	}
	return o.KubeletConfigFallback
}
