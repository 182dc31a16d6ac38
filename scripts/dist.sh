#!/bin/sh
# Usage: dist.sh VERSION OS/ARCH...
# Replaces dist/ with an archive for each platform, the chart and their checksums.
# VERSION is what 'git describe' says, or a release such as v1.2.3. The same commit
# and Go release give the same bytes. It needs GNU tar and, for Windows, zip.
set -eu
cd "$(dirname "$0")/.."
target=dist
# shellcheck source=scripts/release.sh
. scripts/release.sh

[ $# -ge 2 ] || fail "name a platform, as in: make dist PLATFORMS=linux/amd64"
version=$(semantic_version "$1")
shift

tar --version 2>/dev/null | grep -q 'GNU tar' || fail "put GNU tar first on the PATH"
for platform; do
	matches "$platform" '[a-z0-9]+/[a-z0-9]+' || fail "$platform is not of the form OS/ARCH"
	if [ "${platform%/*}" = windows ] && ! command -v zip >/dev/null; then
		fail "the archive for Windows needs zip; install it"
	fi
done

if [ -e .git ]; then
	epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
	# A key that someone left in the checkout must not be shipped.
	sources() { git ls-files -- "$@"; }
else
	epoch=${SOURCE_DATE_EPOCH:-315532800} # A zip file knows no time before 1980.
	sources() { find "$@" -type f; }
fi

mkdir "$stage/dist"

# copy DIR PATH...
copy() {
	into=$stage/$1
	shift
	sources "$@" >"$stage/list"
	while IFS= read -r file; do
		mkdir -p "$into/$(dirname "$file")"
		cp "$file" "$into/$file"
	done <"$stage/list"
}

# pack DIR ARCHIVE leaves out all that differs between machines: order, owners, modes and times.
pack() (
	cd "$stage"
	chmod -R u=rwX,go=rX "$1"
	find "$1" -exec touch -d "@$epoch" {} +
	case $2 in
	*.zip) find "$1" -type f | sort | zip -qX "dist/$2" -@ ;;
	*) tar --create --format=ustar --sort=name --owner=0 --group=0 --numeric-owner --use-compress-program='gzip -n' --file "dist/$2" "$1" ;;
	esac
)

copy source "$chart"
mv "$stage/source/$chart" "$stage/credbroker"
sed -E "s/^(version|appVersion): .*/\1: $version/" "$chart/Chart.yaml" >"$stage/credbroker/Chart.yaml"
pack credbroker "credbroker-$version.tgz"

for platform; do
	os=${platform%/*} arch=${platform#*/}
	if [ "$os" = linux ]; then
		name=credbroker_${version}_${os}_$arch programs=./cmd/...
		copy "$name" scripts/demo.sh deploy/adopt deploy/agent deploy/examples deploy/monitoring deploy/platforms deploy/systemd proto/credbroker/v1/*.proto
		mkdir "$stage/$name/deploy/helm"
		cp -R "$stage/credbroker" "$stage/$name/deploy/helm/"
	else
		name=credctl_${version}_${os}_$arch programs=./cmd/credctl
	fi
	copy "$name" LICENSE README.md SECURITY.md docs
	echo "dist: building $name" >&2
	build "$version" "$platform" "$programs" "$stage/$name/bin"
	if [ "$os" = windows ]; then
		pack "$name" "$name.zip"
	else
		pack "$name" "$name.tar.gz"
	fi
done

(cd "$stage/dist" && sha256sum cred* >SHA256SUMS)
rm -rf dist
mv "$stage/dist" dist
cat dist/SHA256SUMS
