#!/bin/sh
# Publishes this tree to a module proxy in a temporary folder, and uses it as someone with no checkout
# would: with go install, and in a scheduler of their own. Run it after "make verify build".
#
# Go reuses what it has compiled only while the sources stay in place. So this uses the real module
# cache, which also serves the dependencies, and removes its own version from there afterwards.
set -eu
module=$(go list -m)
version=v0.0.0-try$$
kube=$(go list -m -f '{{.Version}}' k8s.io/kubernetes)
cache=$(go env GOMODCACHE)
work=$(mktemp -d)

clean_up() {
	[ ! -d "$cache/$module@$version" ] || chmod -R u+w "$cache/$module@$version"
	rm -rf "$work" "${cache:?}/$module@$version" "$cache/cache/download/$module/@v/$version".*
	sed -i "/^$version\$/d" "$cache/cache/download/$module/@v/list" 2>/dev/null || true
}
trap clean_up EXIT

# expect TEXT COMMAND...
expect() {
	want=$1
	shift
	got=$("$@")
	case $got in
	*"$want"*) echo "${1##*/}: $want" ;;
	*) echo "$* printed \"$got\", which lacks \"$want\"" >&2 && exit 1 ;;
	esac
}

# A module's archive has the files that git does not ignore, less those of the modules inside it.
published=$work/proxy/$module/@v
mkdir -p "$published"
scratch_git() { git --git-dir="$work/git" --work-tree=. "$@"; }
scratch_git init -q
scratch_git add .
scratch_git ls-files '*/go.mod' | while read -r nested; do scratch_git rm -qr --cached "${nested%/go.mod}"; done
scratch_git archive --prefix="$module@$version/" -o "$published/$version.zip" "$(scratch_git write-tree)"
cp go.mod "$published/$version.mod"
echo "{\"Version\": \"$version\"}" >"$published/$version.info"
echo "$version" >"$published/list"

export GOBIN="$work/bin" CGO_ENABLED=0
mkdir "$work/own"
cp go.sum "$work/own"
cd "$work/own"

GOPROXY="file://$work/proxy,file://$cache/cache/download" GOSUMDB=off go install -ldflags='-s -w' \
	"$module/cmd/kubectl-numa@$version" "$module/cmd/scheduler@$version" \
	"$module/cmd/nrt-updater@$version" "$module/cmd/controller@$version"
for command in kubectl-numa nrt-updater controller; do
	expect "$version" "$GOBIN/$command" --version
done
expect "Kubernetes $kube+numafit.$version" "$GOBIN/scheduler" --version

cat >main.go <<EOF
package main

import (
	"os"

	"k8s.io/component-base/cli"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"

	"$module/pkg/noderesourcetopology"
)

func main() {
	os.Exit(cli.Run(app.NewSchedulerCommand(app.WithPlugin(noderesourcetopology.Name, noderesourcetopology.NewFactory()))))
}
EOF
# The usual proxy adds what only Kubernetes' own tests import, which "go mod tidy" looks at.
GOPROXY="file://$work/proxy,$(go env GOPROXY)"
export GOPROXY GONOSUMDB="$module"
go mod init example.com/own 2>/dev/null
go mod edit -require="$module@$version"
go mod tidy
go list -m all >/dev/null
go install -ldflags='-s -w' .
expect "Kubernetes $kube+numafit.$version" "$GOBIN/own" --version
go install -ldflags="-s -w -X k8s.io/component-base/version.gitVersion=$kube+own" .
expect "Kubernetes $kube+own" "$GOBIN/own" --version
