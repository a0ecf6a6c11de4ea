#!/bin/sh
# Copies the CRDs that numafit uses into the folder $1. They are other projects'
# files, so they come from the module versions in go.mod and are not committed.
set -eu
out=$1

# copy MODULE FILE NAME
copy() {
	go mod download "$1"
	from=$(go list -m -f '{{.Dir}}' "$1")/$2
	cmp -s "$from" "$out/$3" || install -m 644 "$from" "$out/$3"
}

mkdir -p "$out"
copy github.com/k8stopologyawareschedwg/noderesourcetopology-api manifests/crd.yaml noderesourcetopologies.yaml
copy sigs.k8s.io/node-feature-discovery deployment/base/nfd-crds/nfd-api-crds.yaml nodefeatures.yaml
