#!/usr/bin/env bash
# Fails if a public package has changed in a way that breaks programs written for
# the release, whose API is stored in integration/release/testdata/api.
#
# Usage: scripts/check-api.sh [--record COMMIT]
# --record stores that commit's API instead, and needs the git history.
set -euo pipefail
cd "$(dirname "$0")/.."

version=v0.0.0-20261121134650-e1094eeca1b5
apidiff=$PWD/.bin/apidiff-$version/apidiff
stored=$PWD/integration/release/testdata/api
module=$(go list -m)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
	echo "check-api: $*" >&2
	exit 1
}

record() {
	local packages package
	git archive "$1" | tar -x -C "$work"
	cd "$work"
	export GOFLAGS=-trimpath # an export names its source files
	# A package named main cannot be imported, and integration holds only tests.
	packages=$(go list -f '{{if ne .Name "main"}}{{.ImportPath}}{{end}}' ./... | sed "s|^$module/||" | grep -Ev '(^|/)(internal|integration)(/|$)')
	rm -f "$stored"/*.gz
	for package in $packages; do
		"$apidiff" -w "$work/export" "$module/$package"
		gzip -9n <"$work/export" >"$stored/${package//\//-}.gz"
	done
}

check() {
	local file package changes broken=0
	for file in "$stored"/*.gz; do
		gzip -dc "$file" >"$work/export"
		read -r package <"$work/export" # its first line is the import path
		# apidiff exits with 0 whatever it finds.
		changes=$("$apidiff" -incompatible "$work/export" "$package") || fail "cannot compare $package"
		if [[ -n $changes ]]; then
			printf '%s:\n%s\n' "$package" "$changes" >&2
			broken=1
		fi
	done
	((!broken)) || fail "these changes break programs written for the release"
	echo "The API is compatible with the release."
}

[[ -x $apidiff ]] || GOBIN=$(dirname "$apidiff") go install "golang.org/x/exp/cmd/apidiff@$version"
case $#:${1:-} in
0:) check ;;
2:--record) record "$2" ;;
*) fail "usage: scripts/check-api.sh [--record COMMIT]" ;;
esac
