#!/bin/sh
# Usage: with-extras.sh COMMAND...
# Installs the other programs that tests tagged "extras" talk to, then runs COMMAND.
set -eu
scripts=$(cd "$(dirname "$0")" && pwd)
"$scripts/install.sh" memcached redis-server nutcracker php-memcached php-symfony-cache dalli pymemcache memccapable nginx promtool

# A python3 from pyenv or a virtual environment does not see the system's packages.
if ! python3 -c 'import pymemcache' 2>/dev/null; then
	bin=$(dirname "$scripts")/.bin/system-python
	mkdir -p "$bin"
	ln -sf /usr/bin/python3 "$bin/python3"
	PATH=$bin:$PATH
fi
exec "$scripts/with-servers.sh" process "$@"
