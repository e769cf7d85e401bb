#!/usr/bin/env bash
# Shows that the tests notice when a safety mechanism is switched off. Each mutant
# is a patched copy of one file, which go test lays over the real one.
#
# Usage: scripts/check-mutants.sh [NAME...]
# It tries up to SIM_SEEDS seeds (2000) of the simulator, and its scripted tests.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
wanted=("$@") known=() status=0

# mutant NAME FILE OLD NEW: with OLD replaced, a seed or a scripted test must fail.
mutant() {
	local name=$1 file=$2 old=$3 new=$4 source log=$work/$1.log seed tests
	known+=("$name")
	((${#wanted[@]} == 0)) || [[ " ${wanted[*]} " == *" $name "* ]] || return 0
	source=$(<"$file")
	if [[ $source != *"$old"* || ${source#*"$old"} == *"$old"* ]]; then
		echo "$name: the patch no longer applies: $file must contain this exactly once: $old"
		status=1
		return
	fi
	printf '%s\n' "${source%%"$old"*}$new${source#*"$old"}" >"$work/$name.go"
	printf '{"Replace": {"%s": "%s"}}\n' "$file" "$work/$name.go" >"$work/$name.json"

	SIM_SEEDS=${SIM_SEEDS:-2000} SIM_REPORTS=1 go test -overlay "$work/$name.json" -vet=off -count=1 ./integration/sim ./failover >"$log" 2>&1 || true
	seed=$(grep -m1 -oE 'SIM_SEED=[0-9]+: .*|limits excused more calls than their caps allow' "$log" || true)
	tests=$(sed -n 's/^--- FAIL: \(Test[^ ]*\).*/\1/p' "$log" | grep -vx TestSeeds || true)
	if [[ -z $seed$tests ]]; then
		cat "$log"
		echo "$name: NOT CAUGHT"
		status=1
	else
		echo "$name: ${seed:-no seed}; $(wc -w <<<"$tests") scripted tests"
	fi
}

mutant journal failover/delivery.go 'd.chain.journal.RecordAll(d.route.key, misses)' '_ = misses'
mutant salt ring/dial.go 'c.salt = ' '_ = '
mutant settling failover/settlequeue.go 'func (q *settleQueue) add(key string, w written) {' 'func (q *settleQueue) add(key string, w written) { return;'
mutant confirm failover/delivery.go 'err = d.confirm(item)' '_ = item'
mutant void failover/confirm.go 'f.errs[i] = f.voidTokens(m, held)' '_ = held'
mutant notice failover/notice.go 'return age <= tier.Since(since)+clockGrain' 'return age < 0'
mutant replay-wait failover/replay.go '!tier.Sleep(ctx, c.inFlight)' '!tier.Sleep(ctx, 0)'
mutant first-look failover/copy.go 'err != nil || now.matches(source) ||' 'true || err != nil ||'
mutant second-look failover/copy.go '(added || !target.aged)' 'false'
mutant voided-swap failover/copy.go 'return errVoided' 'return memcache.ErrCASConflict'
mutant checks failover/copy.go 'book := m.checks' 'if m.tier != Master { return }; book := m.checks'
mutant checks-answer failover/copy.go 'book := m.checks' 'book := m.book'
mutant resent failover/delivery.go 'if last.Resent &&' 'if false &&'
mutant catch-up failover/catchup.go 'if !c.overdue(last) {' 'if true {'
mutant redis-vouches failover/repair.go 'return err == nil && held.matches(target) &&' 'return false && err == nil &&'
mutant mended failover/repair.go 'm.book.Mended(rt.key, target.digest)' 'false'
mutant compare-redis failover/repair.go 'counts.content() == absent ||' 'true ||'
mutant skipped-entry failover/repair.go $'Lists(rt.key) {\n\t\treturn errUnlisted' $'Lists(rt.key) {\n\t\treturn nil'
mutant only-on failover/decide.go 'commands[0].OnlyOn =' '_ ='
mutant close-bound failover/close.go 'r.Abandon()' '_ = r'

for name in "${wanted[@]}"; do
	if [[ " ${known[*]} " != *" $name "* ]]; then
		echo "No mutant is called \"$name\". Choose from: ${known[*]}" >&2
		status=2
	fi
done
exit $status
