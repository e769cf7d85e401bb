#!/usr/bin/env bash
# Shows that the short soak notices when a safety mechanism is switched off. Each
# mutant is a patched copy of one file, which go test lays over the real one.
#
# Usage: scripts/check-mutants.sh [journal] [salt] [settling]
# It needs memcached and redis-server on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
	echo "check-mutants: $*" >&2
	exit 1
}

# mutant NAME PROMISE FILE OLD NEW: with OLD replaced, the soak must report PROMISE broken.
mutant() {
	local name=$1 promise=$2 file=$3 old=$4 new=$5 source log=$work/$1.log
	source=$(<"$file")
	[[ $source == *"$old"* && ${source#*"$old"} != *"$old"* ]] ||
		fail "the $name patch no longer applies: $file must contain this exactly once: $old"
	printf '%s\n' "${source%%"$old"*}$new${source#*"$old"}" >"$work/$name.go"
	printf '{"Replace": {"%s": "%s"}}\n' "$file" "$work/$name.go" >"$work/$name.json"

	# CI makes a missing server a failure instead of a skip.
	if CI=1 SOAK_DURATION='' go test -overlay "$work/$name.json" -vet=off -count=1 -run '^TestSoak$' ./integration/soak >"$log" 2>&1; then
		fail "the soak passed without the $name"
	fi
	if ! grep -q "violated: $promise" "$log"; then
		cat "$log" >&2
		fail "without the $name the soak failed, but not by breaking $promise"
	fi
	echo "$name off: caught, $(grep -m1 -o "violated: $promise.*" "$log")"
}

(($#)) || set -- journal salt settling
for name; do
	case $name in
	journal)
		mutant journal P2 internal/journal/edit.go \
			'return b.start(share, b.record(key, unanswered))' 'return nil'
		;;
	salt)
		mutant salt P3 ring/dial.go 'c.salt = ' '_ = '
		;;
	settling)
		add='func (q *settleQueue) add(key string, w written) {'
		mutant settling P5 failover/settlequeue.go "$add" "$add return;"
		;;
	*) fail "no mutant is called \"$name\": choose from journal, salt and settling" ;;
	esac
done
