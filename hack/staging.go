//go:build never

// Package hack is never built. Its imports keep two modules in go.mod.
//
// k8s.io/kubernetes requires each of its staging modules at v0.0.0, which does not exist, so go.mod has to
// name a real version of every one. numafit uses all but these. Without them "go list -m all" fails,
// and so do the editors that call it, here and in every module that imports numafit.
package hack

import (
	_ "k8s.io/code-generator/pkg/namer"
	_ "k8s.io/sample-apiserver/pkg/apis/wardle"
)
