#!/usr/bin/env bash
# Uses the last commit as a new user would, away from this checkout: a new module
# requires it from a git URL, and the command is built as by make dist and by go install.
set -euo pipefail
cd "$(dirname "$0")/.."

module=github.com/twinring/twinring
work=$(mktemp -d)
pids=()
cleanup() {
	kill -9 "${pids[@]}" 2>/dev/null || true
	chmod -R u+w "$work"
	rm -rf "$work"
}
trap cleanup EXIT

echo "Publishing the last commit as v0.0.1 at a local git URL"
mkdir "$work/repo" "$work/app"
git archive HEAD | tar -x -C "$work/repo"
git -C "$work/repo" init -q
git -C "$work/repo" add .
git -C "$work/repo" -c user.name=twinring -c user.email=twinring@example.invalid commit -qm Release
git -C "$work/repo" tag v0.0.1
target=$(go env GOOS)-$(go env GOARCH)
"$work/repo/scripts/dist.sh" "$target" >/dev/null
cp "$work/repo/dist/twinring-$target" "$work/twinring-dist"

# A module cache of its own keeps that made-up version out of the real one.
GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"
export GOPROXY GOMODCACHE=$work/modules GOBIN=$work/bin GONOPROXY=$module GONOSUMDB=$module GOFLAGS="${GOFLAGS:-} -trimpath"
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$work/repo.insteadOf" GIT_CONFIG_VALUE_0=https://$module
cd "$work/app"

cat >main.go <<'GO'
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/twinring/twinring/client"
)

func main() {
	c, err := client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	mc := c.Memcache()
	if len(os.Args) > 1 {
		if err := mc.Set(&memcache.Item{Key: "greeting", Value: []byte(os.Args[1])}); err != nil {
			log.Fatal(err)
		}
	}
	item, err := mc.Get("greeting")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(item.Value))
}
GO
echo "Building a new module against it, and installing the command"
go mod init example.invalid/app 2>/dev/null
go get "$module/client@v0.0.1" 2>"$work/log" || { cat "$work/log" && exit 1; }
go build -o app .
go install "$module/cmd/twinring@v0.0.1" 2>"$work/log" || { cat "$work/log" && exit 1; }
if go version -m app | grep -E 'prometheus|opentelemetry|gopher-lua|metricsql|kong|progressbar|testify|goleak|sqlite'; then
	echo "The client links a module that only tools or tests should need." >&2
	exit 1
fi

for ring in master backup; do
	memcached -u "$(id -un)" -s "$work/$ring.sock" &
	pids+=($!)
done
redis-server --port 0 --unixsocket "$work/redis.sock" --save '' --dir "$work" >/dev/null &
pids+=($!)
disown -a
await() { for _ in $(seq 100); do [[ -S $1 ]] && return; sleep 0.1; done; return 1; }
for server in master backup redis; do await "$work/$server.sock"; done
export TWINRING_MASTER=$work/master.sock TWINRING_BACKUP=$work/backup.sock TWINRING_REDIS_URL=unix://$work/redis.sock TWINRING_TIMEOUT=1s

expect() { # expect TEXT COMMAND...
	local output
	output=$("${@:2}" 2>&1) || true
	if [[ $output != *"$1"* ]]; then
		printf 'Expected "%s" from %s, but got:\n%s\n' "$1" "${*:2}" "$output" >&2
		exit 1
	fi
}

expect hello ./app hello
for twinring in "$work/twinring-dist" "$work/bin/twinring"; do
	expect v0.0.1 "$twinring" version
	expect backup-0 "$twinring" stats
	expect hello "$twinring" explain greeting
done
"$work/bin/twinring" proxy --listen "$work/proxy.sock" 2>/dev/null &
pids+=($!)
disown -a
await "$work/proxy.sock"

echo "Killing the master"
kill -9 "${pids[0]}"
expect hello ./app
expect goodbye env -u TWINRING_BACKUP -u TWINRING_REDIS_URL TWINRING_MASTER="$work/proxy.sock" ./app goodbye
expect goodbye ./app
expect master-0 "$work/twinring-dist" doctor
echo "The library and both builds of the command work from outside."
