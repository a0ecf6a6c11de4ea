package nrtupdater

import (
	"io"
	"strings"
	"testing"
)

func TestNewNamesAWrongOption(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"":                      func(*Options) {},
		"no node name":          func(o *Options) { o.NodeName = "" },
		`node name "a,b"`:       func(o *Options) { o.NodeName = "a,b" },
		"neither a cluster":     func(o *Options) { o.Output = nil },
		"no sysfs path":         func(o *Options) { o.Sysfs = "" },
		"no podresources":       func(o *Options) { o.PodResourcesSocket = "" },
		`namespace "a,b"`:       func(o *Options) { o.Namespace = "a,b" },
		"at most 63 characters": func(o *Options) { o.NodeName, o.FeatureNamespace = strings.Repeat("n", 64), "nfd" },
		"must be file://PATH":   func(o *Options) { o.KubeletConfigURI = "http://kubelet.invalid/configz" },
		"a drop-in folder":      func(o *Options) { o.KubeletConfigURI, o.KubeletConfigDir = "https://kubelet.invalid/configz", "d" },
	} {
		options := Options{NodeName: "n", Output: io.Discard, Sysfs: "sys", PodResourcesSocket: "socket", KubeletConfigURI: "file://config"}
		change(&options)
		if _, err := New(options); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}
