#!/bin/sh
# Usage: install.sh TOOL...
# Installs those of the tools that are missing with the system's package manager,
# saying so first. No service is left running or set to start at boot.
set -eu
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

have() { command -v "$1" >/dev/null; }

present() {
	case $1 in
	php-memcached) php -r 'exit(extension_loaded("memcached") ? 0 : 1);' ;;
	pymemcache) python3 -c 'import pymemcache' || /usr/bin/python3 -c 'import pymemcache' ;;
	php-symfony-cache) php -r 'exit(stream_resolve_include_path("Symfony/Component/Cache/autoload.php") ? 0 : 1);' ;;
	dalli) ruby -e 'require "dalli"' ;;
	compose) docker compose version || docker-compose version ;;
	*) have "$1" ;;
	esac >/dev/null 2>&1
}

packages_for() {
	case $manager:$1 in
	*:memcached | apt-get:redis-server | apt-get:nutcracker | apt-get:nginx | apt-get:make | apt-get:shellcheck) echo "$1" ;;
	pacman:redis-server) echo valkey ;;
	*:redis-server) echo redis ;;
	apt-get:php-memcached) echo php-cli php-memcached ;;
	apt-get:php-symfony-cache) echo php-symfony-cache ;;
	apt-get:dalli) echo ruby ruby-dalli ;;
	apt-get:pymemcache) echo python3-pymemcache ;;
	apt-get:memccapable) echo libmemcached-tools ;;
	apt-get:promtool) echo prometheus ;;
	apt-get:gcc) echo gcc libc6-dev ;;
	apt-get:compose) echo docker-compose ;;
	*) return 1 ;;
	esac
}

give_up() {
	echo "Please install$missing and try again: $1." >&2
	exit 1
}

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

boot_links() {
	find /etc/systemd/system/*.wants /etc/rc2.d/S* -type l 2>/dev/null || true
}

# Debian starts and enables whatever it installs. policy-rc.d is its way to
# forbid the first; the second has to be undone.
apt_install() {
	enabled_before=$(boot_links)
	our_policy=
	trap apt_clean_up EXIT
	trap 'exit 130' HUP INT TERM
	if [ ! -e /usr/sbin/policy-rc.d ]; then
		our_policy=/usr/sbin/policy-rc.d
		printf '#!/bin/sh\nexit 101\n' | as_root tee $our_policy >/dev/null
		as_root chmod +x $our_policy
	fi
	as_root apt-get -qq update || echo "Going on with the package lists as they are." >&2
	if ! log=$(as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "$@" 2>&1); then
		echo "$log" >&2
		exit 1
	fi
}

apt_clean_up() {
	[ -z "$our_policy" ] || as_root rm -f "$our_policy"
	for link in $(boot_links); do
		if echo "$enabled_before" | grep -qxF "$link"; then continue; fi
		case $link in
		/etc/rc2.d/*) as_root update-rc.d "${link#/etc/rc2.d/S??}" disable ;;
		*)
			# The machine's own policy-rc.d may have let it start.
			[ ! -d /run/systemd/system ] || as_root systemctl stop "${link##*/}" || true
			as_root rm -f "$link"
			;;
		esac
	done
}

missing=
for tool; do
	present "$tool" || missing="$missing $tool"
done
[ -n "$missing" ] || exit 0

for manager in apt-get dnf zypper pacman apk brew none; do
	if have $manager; then break; fi
done
[ "$manager" != none ] || give_up "no known package manager was found"
[ "$manager" = brew ] || [ "$(id -u)" = 0 ] || have sudo || give_up "$manager needs root, and there is no sudo"

set --
for tool in $missing; do
	packages=$(packages_for "$tool") || give_up "no $manager package is known for $tool"
	# shellcheck disable=SC2086 # a list of words
	set -- "$@" $packages
done

echo "Installing with $manager: $*. No service will be left running." >&2
case $manager in
apt-get) apt_install "$@" ;;
dnf) as_root dnf install -y "$@" ;;
zypper) as_root zypper --non-interactive install "$@" ;;
pacman) as_root pacman -S --needed --noconfirm "$@" ;;
apk) as_root apk add "$@" ;;
brew) brew install "$@" ;;
esac
