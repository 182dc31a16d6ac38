# shellcheck shell=sh disable=SC2154,SC2046
set -eu
umask 077
root=${CREDBROKER_ROOT:-}
# cloud-init runs a boothook at every boot.
installed=$root/var/lib/cloud/instance/credbroker-$sum
[ ! -e "$installed" ] || exit 0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# SSM takes ten names at a time.
batch() { seq -f "$prefix/%02g" "$1" $(($1 + 10 < chunks ? $1 + 9 : chunks - 1)); }
fetch() {
	[ -z "$object" ] || call s3 cp --quiet "$object" -
	for first in $(seq 0 10 $((chunks - 1))); do
		call ssm get-parameters --with-decryption --output text --query 'sort_by(Parameters, &Name)[].Value' --names $(batch "$first")
	done
}

# A new instance profile takes a while to work.
try=1
until fetch | tr -d '\t\n' >"$work/data" && [ "$(sha256sum <"$work/data")" = "$sum  -" ]; do
	if [ $((try += 1)) -gt "${CREDBROKER_TRIES:-30}" ]; then
		echo "credbroker: the boot data is gone or changed, or the instance's role cannot read it" >&2
		exit 1
	fi
	sleep 5
done
base64 -d "$work/data" | gunzip >"$work/install"
# shellcheck source=/dev/null
. "$work/install"
mkdir -p "${installed%/*}"
: >"$installed"

for first in $(seq 0 10 $((chunks - 1))); do
	call ssm delete-parameters --names $(batch "$first") >/dev/null ||
		echo "credbroker: the boot data stays in SSM until it is released or expires" >&2
done
