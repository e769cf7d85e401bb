#!/bin/sh
# Usage: dist.sh [OS-ARCH...]
# Cross-compiles the twinring command into dist/, with checksums.
set -eu
cd "$(dirname "$0")/.."

[ $# -gt 0 ] || set -- linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
rm -rf dist
for target; do
	CGO_ENABLED=0 GOOS=${target%-*} GOARCH=${target#*-} go build -buildvcs=auto -trimpath -ldflags='-s -w' -o "dist/twinring-$target" ./cmd/twinring
done

cd dist
if command -v sha256sum >/dev/null; then sha256sum twinring-*; else shasum -a 256 twinring-*; fi >SHA256SUMS
cat SHA256SUMS
