#!/bin/sh
# Reports unformatted code, untidy modules and stale generated files. It changes nothing.
set -eu
root=$PWD
status=0

fail() {
	echo "verify: $1" >&2
	status=1
}

unformatted=$(gofmt -l apis cmd hack internal pkg test)
[ -z "$unformatted" ] || fail "run gofmt -w on: $unformatted"

for module in . hack/image hack/tools/*; do
	go -C "$module" mod tidy -diff || fail "run go mod tidy in $module"
done

# Kubernetes asks for its staging modules at v0.0.0, so nothing but this keeps them in step with it.
kube=$(go list -m -f '{{.Version}}' k8s.io/kubernetes)
for module in $(hack/staging.sh); do
	grep -qF "$module v0.${kube#v1.}" go.mod || fail "go.mod must require $module at v0.${kube#v1.}: see CONTRIBUTING.md"
done

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R go.mod go.sum apis internal manifests "$copy"
(cd "$copy" && "$root/hack/generate.sh")
for folder in apis manifests; do
	diff -ru "$folder" "$copy/$folder" || fail "run make generate"
done

exit $status
