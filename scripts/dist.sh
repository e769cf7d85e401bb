#!/bin/sh
# Cross-compiles the twinring command into dist/, with checksums.
set -eu
cd "$(dirname "$0")/.."

rm -rf dist
for os in linux darwin; do
	for arch in amd64 arm64; do
		CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -buildvcs=auto -trimpath -ldflags='-s -w' -o dist/twinring-$os-$arch ./cmd/twinring
	done
done

cd dist
if command -v sha256sum >/dev/null; then sha256sum twinring-*; else shasum -a 256 twinring-*; fi >SHA256SUMS
cat SHA256SUMS
