#!/bin/sh
# Usage: chart.sh VERSION DIR
# Packages the chart into DIR, together with the CRDs in bin/crds.
set -eu
version=$1 out=$2

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cp -R manifests/chart "$stage/numafit"
cp LICENSE "$stage/numafit"
# Not as crds/, which Helm applies over those that the cluster has. See templates/crds.yaml.
cp -R bin/crds "$stage/numafit/files"
bin/tools/helm package "$stage/numafit" --version "${version#v}" --app-version "$version" --destination "$out"
