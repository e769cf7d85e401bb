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

mutant journal failover/delivery.go 'd.journal.RecordAll(d.route.key, misses)' '_ = misses'
mutant salt ring/identity.go 'c.salt = ' '_ = '
mutant settling failover/later.go 'c.unsettled.add(&w)' ''
mutant confirm failover/delivery.go 'err = d.confirm()' ''
mutant void failover/confirm.go 'l.err = l.replica.voidTokens(l.held)' ''
mutant notice failover/notice.go 'return age <= tier.Since(since)+clockGrain' 'return age+tier.Since(since) < 0'
mutant replay-wait failover/reconcile.go 'tier.Sleep(ctx, c.fastWrite)' ''
mutant first-look failover/reconcile.go '!now.matches(&source) &&' 'false &&'
mutant second-look failover/reconcile.go '(added || !target.waited || lookErr != nil || now.digest() != digest)' 'false'
mutant voided-swap failover/reconcile.go 'return errVoided' 'return memcache.ErrCASConflict'
mutant checks failover/later.go 'list := m.checks' 'if m.tier != Master { return }; list := m.checks'
mutant checks-answer failover/later.go 'list := m.checks' 'list := m.missed'
mutant resent failover/memcached.go 'case reply.Resent &&' 'case false &&'
mutant catch-up failover/survey.go 's.noteCall(); !s.overdue() ||' 's.noteCall(); true ||'
mutant redis-agrees failover/repair.go 'return held, err == nil &&' 'return held, false && err == nil &&'
mutant rewritten failover/repair.go 'to.missed.Rewritten(rt.key, target.digest())' 'false'
mutant compare-redis failover/repair.go 'if counts.isEmpty() &&' 'if true || counts.isEmpty() &&'
mutant skipped-entry failover/repair.go $'missed.Has(rt.key) {\n\t\t\treturn errUnlisted' $'missed.Has(rt.key) {\n\t\t\treturn nil'
mutant only-on failover/decide.go 'commands[0].OnlyOn =' '_ ='
mutant add-only-on failover/memcached.go 'commands[0].OnlyOn =' '_ ='
mutant close-bound failover/chain.go 'node.Abandon()' '_ = node'
mutant copy-of-a-copy failover/recheck.go '|| source.CasID == w.token ||' '|| true ||'
mutant copy-of-a-refill failover/settlewrite.go 'return w.copiedTo != nil &&' 'return false &&'
mutant flush-wait failover/flush.go 'tier.Sleep(ctx, p.fastWrite)' 'tier.Sleep(ctx, 0)'
mutant reserve-clean failover/reservation.go 'if held.isValue() && !r.decider' 'if false && !r.decider'
mutant window internal/batch/window.go 'MaxBatches = 16' 'MaxBatches = 2'
mutant give-up internal/tier/patience.go 'p.covered >= timeout/2 ||' ''
mutant cover internal/tier/patience.go 'case c.given.Load():' 'case true:'
mutant damping internal/tier/health.go 'h.flaps.Add(1)' ''
mutant overlap failover/keylocks.go 'k.pacing || !k.mayOverlap()' 'true'
mutant lanes failover/delivery.go '= d.lane, d.generation' '= 0, d.generation'
mutant abandoned failover/write.go 'o.left = ctx.Done(); o.left != nil' 'ctx.Done() != nil'
mutant hedge-clean failover/hedge.go 'm.readable(h.keys[i]) != nil' 'false'
mutant hedge-copy failover/hedge.go 'return slices.Contains(copied, true)' 'return slices.Contains(copied, true) && false'
mutant unlisted failover/read.go 'request.FindsClean(ctx, lastResort)' 'lastResort || true'
mutant one-decider failover/reading.go 'r.forWrite && r.unfetched[0]' 'false'
mutant rewritten-copy failover/settlewrite.go 'if !w.wasStoredAgain(target) {' 'if true {'
mutant rewritten-stays failover/recheck.go '|| w.rewritten' ''
mutant only-expiry failover/reconcile.go 'if onlyExpiry {' 'if onlyExpiry && false {'
mutant only-touch failover/reconcile.go 'next.touch = !next.notice' 'next.touch = false'
mutant unknown-source failover/repair.go 'case unfetched &&' 'case unfetched && false &&'
mutant few failover/survey.go 'return journal.Few' ''
mutant idle failover/survey.go 'return !s.cfg.Observer && time' 'return false && time'
mutant cursor internal/journal/survey.go 'c.since = p.horizon' 'c.since = 0'
mutant restore internal/journal/share.go 'cmd.Val() == int64(1)' 'true'
mutant settle-apart failover/settletasks.go 'task{server: backup}, maxTasks' 'task{readsBack: backup == nil}, 1'
mutant refill-owed failover/replica.go 'if !m.pool.hasOneTier() {' 'if false {'
mutant fill-later failover/repair.go 'c.fillLater(rt.key, to)' ''
mutant third-tier failover/settlewrite.go 'defer c.withdrawCopiesOf(rt, w)' ''
mutant fill-after-refill failover/readback.go '; w.mayBeRefilled &&' '; false &&'
mutant cut-off failover/restore.go 'case flagged:' 'case false && flagged:'
mutant cut-off-renewed failover/cutoff.go 'p.flagCutOff(p.replicas())' ''
mutant cut-off-by-writer failover/delivery.go 'd.flagIfCutOff(); taken' 'taken'
mutant cut-off-rechecked failover/cutoff.go 'c.takeBackWithCopies(rt, target.replica, w)' ''
mutant cut-off-repeated failover/reconcile.go '!target.found, heedsCutOff' '!target.found, heedsCutOff && false'
mutant cut-off-token failover/cutoff.go '|| w.wasStoredAgain(target)' ''
mutant suspect-node failover/trust.go 'm.missed.Record(journal.SuspectKey(id.Incarnation), false).Wait()' ''
mutant suspect-source failover/trust.go 'm.recentCopies.doubt()' ''
mutant replaced-source failover/vetter.go 'm.recentCopies.doubt()' ''
mutant suspect-redis failover/trustredis.go 'return isFinal(record) &&' 'return false &&'
mutant checkpoint failover/healing.go 'state.Checkpoint = checkpoint' ''
mutant sweep-lease failover/sweeplease.go 'err == nil && !held' 'false && held'
mutant common-tiers failover/fleet.go 'ok && !strings.Contains' 'false && ok && !strings.Contains'
mutant obstacle failover/fleet.go 'len(f.FirstRelease) > 0 &&' 'false &&'
mutant bump failover/keepwarm.go 'w.every.Store(int64(every))' 'w.every.Store(0 * int64(every))'
mutant hang-up ring/listing.go '&& isHangUp(err)' '&& false'
mutant listed-process ring/listing.go 'n.pool.connectAndNote(ctx,' 'n.pool.connect(ctx,'
mutant lost-write failover/recheck.go 'if w.overLostWrite ||' 'if'
mutant refilled-source failover/recheck.go 'return m == w.copiedTo }' 'return m == w.copiedTo || m == w.source }'
mutant move-corrects failover/movesweep.go 'corrects: true' 'corrects: false'
mutant move-purges failover/movesweep.go 'return target.replica.replace(change{key: rt.key}, target)' 'return nil'
mutant move-holds failover/placement.go 'return rt.standby != nil && !rt' 'return false && !rt'
mutant move-settles failover/steps.go 'if mb.queue.hasEarlier(mb.adopted, mb.isMovingWrite)' 'if false'
mutant move-loads failover/steps.go 'if loading ||' 'if false ||'
mutant move-releases failover/steps.go 'if mb.isHoldOverdue() && !mb.refuses &&' 'if false &&'
mutant move-agreed failover/steps.go '&& !mb.hasAllowedSwitch() {' '{'
mutant racing-value failover/recheck.go 'return third.isValue() &&' 'return false &&'
mutant settle-token failover/readback.go '&& held.CasID == w.token && held.found' '&& held.found'
mutant leases failover/unread.go '{ p.current(rt).master().missed.AwaitLeases(rt.key) }' '{}'
mutant unread-lease failover/unread.go '|| dc.journal.HoldsLease())' '|| true)'
mutant unread-asks failover/unread.go 'if asked.Wait(); !master.missed.Has(key) {' 'if true {'
mutant unread-marker failover/unread.go 'held.Flags != marker.Flags' 'marker.Flags != 0'
mutant unread-frozen failover/unread.go '< journal.LeaseLife(dc.cfg.Timeout)' '< 1000*journal.LeaseLife(dc.cfg.Timeout)'
mutant batch-waits failover/writeall.go 'c.pool.cfg.Timeout/100' 'c.pool.cfg.Timeout*100'
mutant move-called-off failover/steps.go '(census.Fixed > 0 || agreed' '(agreed'
mutant move-reaches failover/steps.go 'case status.State != Warming:' 'case false:'
mutant move-switched failover/settleswitch.go 'if w.generation == pl.generation ||' 'if true ||'
mutant move-settles-twice failover/settletasks.go 's.repeatAfterSwitch(some)' ''
mutant move-registered internal/journal/members.go 'if need >= 2 and' 'if false and'
mutant move-founds failover/member.go 'if time.Since(mb.noneSince) > foundAfter*mb.cfg.Timeout {' 'if true {'
mutant move-rereads failover/read.go 'return r.placement != rd.placement.Load() &&' 'return false &&'
mutant move-only-standby failover/reconcile.go 'return err != nil || held.isValue()' 'return false && err != nil && held.found'
mutant move-unread failover/delivery.go 'case a.replica == d.route.standby && !taken' 'case false && !taken'
mutant move-outage internal/journal/members.go '> life * 0.4 then' '> life * 400 then'
mutant move-silent failover/member.go 'checkIn.Within = readyWithin * mb.cfg.Timeout' ''
mutant move-fills failover/fill.go 'd.generation = d.placement.Load().generation' ''
mutant move-shares failover/steps.go 'm.missed.AwaitsSharing()' 'm.missed.Unshared() > 0'
mutant move-patience failover/steps.go 'status.State == Repairing && !isPatient' 'false'
mutant move-checks failover/later.go 'm.checks.Record(rt.key, false).Wait()' 'c.checkLater(rt.key, false, m)'
mutant move-confirms failover/confirm.go '; last > 0 &&' '; false &&'
mutant move-undoes failover/fill.go 'd.reconciler.withdraw(rt.standby, rt.key, digest)' ''
mutant behind-undoes failover/fill.go 'd.reconciler.checkMirrors(d.current(rt))' ''
mutant behind-overflow failover/registration.go '(!wrote(s) || hadEntries)' '(true || wrote(s) || hadEntries)'
mutant behind-rechecks failover/recheck.go 'moved := rt.placement.isStray(rt.key, from);' 'moved := false;'
mutant behind-writes failover/registration.go 'if p.wasLeftBehind(pl) { //' 'if false { //'
mutant behind-alone failover/registration.go 'p.registration.unconfirmed.Record(key, false)' ''
mutant behind-swaps failover/delivery.go '!c.amends || c.touch ||' 'true ||'
mutant behind-decides failover/decide.go 'case dc.isLeftBehind(rt.placement): //' 'case false: //'
mutant behind-copies failover/reconcile.go 'if c.isLeftBehind(rt.placement) || rt.placement.isStray(rt.key, from) {' 'if false {'
mutant crossing-copies failover/reconcile.go 'return replaced.lostWrite &&' 'return false &&'
mutant matched-master failover/repair.go '&& hasChanged(rt.key, &target)' '&& false'
mutant shared-delete failover/delivery.go 'if d.goesToRedisFirst() {' 'if false {'

for name in "${wanted[@]}"; do
	if [[ " ${known[*]} " != *" $name "* ]]; then
		echo "No mutant is called \"$name\". Choose from: ${known[*]}" >&2
		status=2
	fi
done
exit $status
