// Package version holds numafit's own version.
//
// It is kept apart from k8s.io/component-base/version, which has to name the
// Kubernetes release inside the binary: feature-gate defaults follow that one.
package version

// Version is set at link time by the Makefile.
var Version = "devel"
