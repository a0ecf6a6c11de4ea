#!/bin/sh
# Usage: chart.sh VERSION DIR
# Packages the chart into DIR, together with the CRDs in bin/crds.
set -eu
version=$1 out=$2

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cp -R manifests/chart "$stage/numafit"
cp -R bin/crds LICENSE "$stage/numafit"
bin/tools/helm package "$stage/numafit" --version "${version#v}" --app-version "$version" --destination "$out"
