#!/bin/sh
# Usage: staging.sh [SUFFIX]
# Lists the staging modules that k8s.io/kubernetes requires, each followed by SUFFIX.
set -eu
awk -v suffix="${1-}" '$2 == "v0.0.0" { print $1 suffix }' "$(go list -m -f '{{.GoMod}}' k8s.io/kubernetes)"
