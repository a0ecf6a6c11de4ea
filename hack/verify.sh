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

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R go.mod go.sum apis internal manifests "$copy"
(cd "$copy" && "$root/hack/generate.sh")
for folder in apis manifests; do
	diff -ru "$folder" "$copy/$folder" || fail "run make generate"
done

exit $status
