#!/bin/sh
# Usage: install-peers.sh DIR PACKAGE=VERSION...
# Installs conda-forge packages into DIR, unless the same ones are there.
set -eu
dir=$1
shift

if [ -e "$dir" ] && [ -z "$(find "$dir" "$(dirname "$dir")" -prune -user "$(id -u)" | sed -n 2p)" ]; then
	echo "$dir or its parent belongs to another user; remove it." >&2
	exit 1
fi
if [ "$(cat "$dir/.installed" 2>/dev/null)" = "$*" ]; then
	exit 0
fi
if ! command -v micromamba >/dev/null; then
	echo "The e2e tests install the programs that they run against with micromamba; install that first." >&2
	exit 1
fi
rm -rf "$dir"
umask 022
micromamba create -q -y -p "$dir" -c conda-forge "$@"
echo "$*" >"$dir/.installed"
