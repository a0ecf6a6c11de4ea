// Package version tells a binary which numafit and which Kubernetes it was built from. What the linker
// has not set comes from the build info, so "go install" and other people's builds need no flags.
package version

import (
	"cmp"
	"runtime/debug"
	"strings"
	_ "unsafe" // for go:linkname

	kubeversion "k8s.io/component-base/version"
)

// Version is numafit's version. The Makefile sets it at link time.
var Version string

// Kubernetes expects the linker to set these, and has no function that does. Its --version, its metrics
// and the defaults of its feature gates follow them.
var (
	//go:linkname gitVersion k8s.io/component-base/version.gitVersion
	gitVersion string
	//go:linkname gitMajor k8s.io/component-base/version.gitMajor
	gitMajor string
	//go:linkname gitMinor k8s.io/component-base/version.gitMinor
	gitMinor string
)

// This runs before the Kubernetes packages that read the version while they are initialised, since Go
// takes the packages that are ready in the order of their import paths. Importing more could delay it.
func init() {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{}
	}
	Version = cmp.Or(Version, moduleVersion(info, "github.com/numafit/numafit"), "devel")

	// A fork may number its versions in its own way. Kubernetes then assumes DefaultKubeBinaryVersion.
	kube := moduleVersion(info, "k8s.io/kubernetes")
	if strings.HasPrefix(gitVersion, "v0.0.0") && strings.HasPrefix(kube, "v"+kubeversion.DefaultKubeBinaryVersion+".") {
		gitVersion = kube + "+numafit." + strings.ReplaceAll(Version, "+", ".")
		gitMajor, gitMinor, _ = strings.Cut(kubeversion.DefaultKubeBinaryVersion, ".")
		// Get reads a copy of gitVersion, which this renews. It cannot fail for gitVersion itself.
		_ = kubeversion.SetDynamicVersion(gitVersion)
	}
}

// moduleVersion returns "" for a module that is not in the binary, or was built from a local folder.
func moduleVersion(info *debug.BuildInfo, path string) string {
	for _, module := range append(info.Deps, &info.Main) {
		if version := cmp.Or(module.Replace, module).Version; module.Path == path && version != "(devel)" {
			return version
		}
	}
	return ""
}
