#!/bin/sh
# Uses this machine's release archive as someone with no checkout would.
set -eu
(cd dist && sha256sum -c SHA256SUMS)

unpacked=$(mktemp -d)
trap 'rm -rf "$unpacked"' EXIT
tar -C "$unpacked" --strip-components=1 -xzf dist/numafit-*-linux-"$(go env GOHOSTARCH)".tar.gz
cd /
for command in scheduler nrt-updater controller kubectl-numa sandbox; do
	"$unpacked/$command" --help >/dev/null 2>&1 || { echo "$command --help failed" >&2; exit 1; }
done
"$unpacked/sandbox" demo
