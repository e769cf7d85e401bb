#!/bin/sh
# Usage: with-servers.sh auto|process|compose COMMAND...
# Sees to it that internal/testcluster can start memcached and Redis, then runs
# COMMAND. "auto" takes them from PATH, else from Docker, else installs them.
set -eu
scripts=$(dirname "$0")
driver=$(echo "$1" | tr -d ' ' | tr '[:upper:]' '[:lower:]')
shift
# Some systems keep servers where only root looks.
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

say() { echo "$*" >&2; }
have() { command -v "$1" >/dev/null; }
have_image() { docker image inspect "$1" >/dev/null 2>&1; }

have_docker() {
	{ docker info && { docker compose version || docker-compose version; }; } >/dev/null 2>&1
}

get_image() {
	have_image "$1" || { say "Pulling $1." && docker pull --quiet "$1" >&2; }
}

# Prints the images that Compose would use, given the variables and .env.
configured_images() {
	file=$scripts/../docker-compose.yml
	{ docker compose --file "$file" config 2>/dev/null || docker-compose --file "$file" config; } |
		sed -n 's/^ *image: *//p' | sort -u
}

# Stand-ins replace only the default images, never one that was asked for.
choose_images() {
	images=$(configured_images) && [ -n "$images" ] || return 1
	for image in $images; do
		case $image in
		memcached:1.6) stand_in=twinring-standin-memcached variable=MEMCACHED_IMAGE ;;
		redis:7) stand_in=twinring-standin-redis variable=REDIS_IMAGE ;;
		twinring-standin-*) have_image "$image" || "$scripts/build-standins.sh" || return 1; continue ;;
		*) get_image "$image" || exit 1; continue ;;
		esac
		if have_image "$image"; then continue; fi
		if ! have_image "$stand_in"; then
			if get_image "$image"; then continue; fi
			"$scripts/build-standins.sh" || return 1
		fi
		say "Using $stand_in in place of $image."
		export "$variable=$stand_in"
	done
}

case $driver in
auto)
	driver=process
	# In CI no test may be skipped, and some need more than the containers offer.
	if ! { have memcached && have redis-server; } && [ -z "${CI:-}" ] && have_docker; then
		say "memcached and redis-server are not both on PATH, so they will run in Docker."
		if choose_images; then
			driver=compose
			say "Tests that need servers with special settings will be skipped."
			say "To install the servers instead, set TESTCLUSTER_DRIVER=process."
		fi
	fi
	;;
compose)
	have_docker || { say "The compose driver needs a running Docker engine and Compose." && exit 1; }
	choose_images
	;;
process) ;;
*) say "TESTCLUSTER_DRIVER is \"$driver\": want \"process\" or \"compose\"." && exit 2 ;;
esac

export TESTCLUSTER_DRIVER="$driver"
if [ "$driver" = process ]; then
	"$scripts/install.sh" memcached redis-server
	exec "$@"
fi

# Containers are removed by helpers that outlive COMMAND for a few seconds, also
# after Ctrl-C. They inherit descriptor 9, so reading it to its end waits for them.
trap 'say "Removing the containers."' INT
exec 8>&1
status=$(
	trap : INT
	"$@" 9>&1 >&8 8>&- && echo 0 || echo $?
)
exit "${status:-130}"
