# shellcheck shell=sh disable=SC2034,SC2154 # Its variables are shared with the script that reads it.
# What dist.sh and image.sh share. They read it at the top of the repository, with their name in $target.
export LC_ALL=C TZ=UTC
umask 022

chart=deploy/helm/credbroker

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
trap 'exit 1' INT TERM

fail() {
	echo "$target: $1" >&2
	exit 1
}

matches() { printf '%s\n' "$1" | grep -Eqx "$2"; }

# semantic_version VERSION prints the version of the programs, the chart and the image.
# Helm wants a semantic version, so an untagged commit is a pre-release of the chart's own.
semantic_version() (
	given=${1#v}
	next=$(sed -n 's/^version: //p' "$chart/Chart.yaml")
	if [ -z "$given" ]; then
		echo "$next-dev"
	elif matches "$given" '[0-9a-f]{7,}(-dirty)?'; then
		echo "$next-dev.g$given"
	elif matches "$given" '[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?'; then
		echo "$given"
	else
		fail "$given is no semantic version; use one such as VERSION=v1.2.3"
	fi
)

# build VERSION OS/ARCH PACKAGES DIR
# Only the linker's flags differ from 'make build', so the two share compiled packages.
build() {
	CGO_ENABLED=0 GOOS=${2%/*} GOARCH=${2#*/} go build -trimpath -tags grpcnotrace -buildvcs=false -o "$4/" \
		-ldflags "-s -w -X github.com/credbroker/credbroker/internal/version.release=$1" "$3"
}
