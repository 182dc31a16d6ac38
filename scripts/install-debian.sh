#!/bin/sh
# Usage: install-debian.sh DIR BIN PACKAGE[:PROGRAM,...]...
# Unpacks Debian packages, and what this system lacks of their dependencies, into
# DIR, unless the same ones are there. Nothing is installed, so no service starts
# and any user can run it. Each PROGRAM gets a wrapper in BIN. Both paths are absolute.
set -eu
dir=$1
bin=$2
shift 2

unpack() {
	if ! command -v apt-get >/dev/null; then
		echo "The e2e tests run against Debian's $*; run them on Debian 12." >&2
		exit 1
	fi
	rm -rf "$dir"
	mkdir -p "$dir/.apt/lists/partial" "$dir/.apt/archives/partial"
	apt update
	apt install --download-only --reinstall --no-install-recommends "$@"
	for archive in "$dir"/.apt/archives/*.deb; do
		dpkg-deb --extract "$archive" "$dir"
	done
	rm -rf "$dir/.apt"
}

# The lists and the cache are our own, so the system's may be stale or locked.
apt() {
	apt-get -qq -o Dir::State::Lists="$dir/.apt/lists" -o Dir::Cache="$dir/.apt" -o Debug::NoLocking=true \
		-o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none -o Acquire::Retries=3 "$@"
}

wrap() {
	program=$(find "$dir/usr" -type f -perm -u+x -name "$1" | head -n 1)
	if [ -z "$program" ]; then
		echo "No package in $dir has a program $1; correct the list in the Makefile." >&2
		exit 1
	fi
	interpreter=
	if head -c 64 "$program" | grep -qa '^#!.*python3'; then
		# Debian's modules are built for Debian's Python, which may not be first on the PATH.
		interpreter=/usr/bin/python3
		[ ! -x "$dir$interpreter" ] || interpreter=$dir$interpreter
	fi
	rm -f "$bin/$1"
	cat >"$bin/$1" <<-WRAPPER
		#!/bin/sh
		export PYTHONPATH="$dir/usr/lib/python3/dist-packages" LD_LIBRARY_PATH="$dir/usr/lib/$(uname -m)-linux-gnu"
		exec ${interpreter:+"\"$interpreter\""} "$program" "\$@"
	WRAPPER
	chmod +x "$bin/$1"
}

packages=
for item; do
	packages="$packages ${item%%:*}"
done
if [ "$(cat "$dir/.installed" 2>/dev/null)" != "$packages" ]; then
	# shellcheck disable=SC2086 # A package's name has no spaces.
	unpack $packages
	echo "$packages" >"$dir/.installed"
fi

mkdir -p "$bin"
for item; do
	for name in $(echo "$item" | cut -s -d: -f2 | tr , ' '); do
		wrap "$name"
	done
done
