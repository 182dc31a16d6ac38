#!/bin/sh
# The tour that 'make demo' gives. It runs under 'credbroker dev', which sets the
# clients' variables.
set -eu

show() {
	printf '\n# %s\n' "$1"
	shift
	printf '$ %s\n' "$*"
	"$@"
}

printf '\nThe broker is real. AWS STS is a stand-in on loopback, so these credentials work nowhere.\n'
show "What the operator has paired with this caller" credctl list
show "A credential by env-ref" credctl get env:MACHINE_ACME --endpoint https://ec2.eu-central-1.amazonaws.com
show "A credential by secret-ref" credctl get secret:cluster-acme/cloud --endpoint https://ec2.eu-west-1.amazonaws.com -o env

status=0
show "A Machine names the tenant's own server" credctl get env:MACHINE_ACME --endpoint https://tenant.example 2>&1 || status=$?
if [ "$status" -ne 3 ]; then
	echo "demo: expected a denial, and got exit status $status" >&2
	exit 1
fi

cd "$(dirname "$CREDBROKER_TOKEN_FILE")"
show "Every decision is in the audit log" cat audit.log
