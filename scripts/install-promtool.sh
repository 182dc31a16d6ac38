#!/bin/sh
# Usage: install-promtool.sh DIR
# Puts promtool in DIR: the one on the PATH, or else Debian's, unpacked so that no service starts.
set -eu
[ -x "$1/promtool" ] && exit 0
if found=$(command -v promtool); then
	exec ln -s "$found" "$1/promtool"
fi
if ! command -v apt-get >/dev/null; then
	echo "The e2e tests need promtool; install Prometheus first." >&2
	exit 1
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
apt-get download -qq prometheus || { apt-get update -qq && apt-get download -qq prometheus; }
dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x ./usr/bin/promtool
mv usr/bin/promtool "$1/"
