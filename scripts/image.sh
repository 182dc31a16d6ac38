#!/bin/sh
# Usage: image.sh FILE REPOSITORY VERSION linux/ARCH...
# Writes the container image to FILE, as an OCI archive. VERSION is as for dist.sh, whose
# chart has the image's tag as its default. The same commit and Go release give the same bytes.
set -eu
cd "$(dirname "$0")/.."
target=image
# shellcheck source=scripts/release.sh
. scripts/release.sh

[ $# -ge 4 ] || fail "name a platform, as in: make image PLATFORMS=linux/amd64"
file=$1
repository=$2
version=$(semantic_version "$3")
shift 3
for platform; do
	matches "$platform" 'linux/[a-z0-9]+' || fail "$platform is not of the form linux/ARCH"
done

for platform; do
	echo "image: building for $platform" >&2
	build "$version" "$platform" ./cmd/... "$stage/$platform"
done
CGO_ENABLED=0 GOOS='' GOARCH='' go run -trimpath ./deploy/image -name "$repository:$version" -o "$file" "$stage"
