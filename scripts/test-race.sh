#!/bin/sh
# Usage: test-race.sh GO_TEST...
# The race detector makes the whole suite take a quarter of an hour. These tests go through
# the same code in a fraction of that: the simulator's seeds, and crowds of callers on real servers.
set -eu
cd "$(dirname "$0")/.."

"$@" ./client ./clientotel ./clienttest ./failover ./ring ./internal/batch ./internal/journal ./internal/protocol ./internal/rawconn \
	./internal/redistier ./internal/tier ./internal/discovery ./nocache ./integration/fetch
SIM_SEEDS=30 "$@" ./integration ./integration/sim ./integration/sidecar ./guard ./stock \
	-run 'Seeds|LosingAnyOneNode.*/killed|Batch|Close|Racing|LoseNoIncrement|Hedge'
