#!/bin/sh
# Usage: each-module.sh COMMAND...
# Runs COMMAND in every Go module of the repository, and fails if any run did.
set -eu
cd "$(dirname "$0")/.."

trap 'exit 130' INT
modules=$(find . \( -name '.?*' -o -name testdata \) -prune -o -name go.mod -print | sed 's|/go.mod$||' | sort)
status=0
IFS='
'
for module in $modules; do
	[ "$module" = . ] || echo "In $module:" >&2
	(cd "$module" && exec "$@") || status=1
done
exit $status
