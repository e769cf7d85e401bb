#!/bin/sh
# Builds stand-ins for the official memcached and Redis images, for machines that
# cannot pull them. They are unpacked from this Debian or Ubuntu system's own
# packages; nothing is installed, and root is not needed.
set -eu

# The two servers, and what the health checks in docker-compose.yml run.
packages="memcached redis-server bash coreutils dash grep"

if ! command -v apt-get >/dev/null; then
	echo "Stand-in images can only be built where there is apt-get." >&2
	exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' HUP INT TERM
root=$work/root
mkdir -p "$work/lists/partial" "$work/cache/archives/partial" "$root/data"
chmod 1777 "$root/data"
: >"$work/status"

# With no package marked as installed, apt fetches every library too.
private_apt() {
	apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::State::status="$work/status" \
		-o Dir::State::extended_states="$work/states" -o Dir::Cache="$work/cache" \
		-o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)" "$@"
}
echo "Downloading $packages and their libraries." >&2
private_apt update
# shellcheck disable=SC2086 # a list of words
private_apt install --download-only --no-install-recommends $packages

for dir in bin sbin lib lib64; do
	mkdir -p "$root/usr/$dir"
	ln -s "usr/$dir" "$root/$dir"
done
for deb in "$work"/cache/archives/*.deb; do
	dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$root" --keep-directory-symlink \
		--exclude=./usr/share --exclude='./usr/lib/*/perl*' --exclude='./usr/lib/*/gconv'
done

import() {
	tar -c -C "$root" --owner=0 --group=0 . |
		docker import --change 'USER 65534' --change 'WORKDIR /data' --change "CMD [\"$2\"]" - "$1" >/dev/null
	echo "Built $1." >&2
}
import twinring-standin-memcached memcached
import twinring-standin-redis redis-server
