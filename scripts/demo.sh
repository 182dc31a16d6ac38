#!/bin/sh
# The tour that 'make demo' gives. It runs under 'credbroker dev', which sets the
# clients' variables. Besides our programs it needs only curl.
set -eu
cd "$(dirname "$CREDBROKER_TOKEN_FILE")"

fail() {
	echo "demo: $1" >&2
	exit 1
}

say() { printf '\n# %s\n' "$1"; }

run() {
	printf '$ %s\n' "$*"
	"$@"
}

agent=
stop_agent() {
	if [ -n "$agent" ]; then
		kill "$agent" 2>/dev/null || :
		wait "$agent" || :
	fi
	agent=
}
trap stop_agent EXIT
trap 'exit 130' INT TERM

# start_agent starts the agent of a tenant's pod, in place of any other.
# macOS has no loopback address but 127.0.0.1.
start_agent() {
	stop_agent
	: >agent.log
	credbroker-agent --token-file "callers/$1" --intercept "pod-$1" --state-dir "agent-$1" \
		--intercept-address 127.0.0.1 --listen 127.0.0.1:0 --log-level info --log-format text 2>>agent.log &
	agent=$!
	tries=0
	until grep -q msg=serving agent.log; do
		tries=$((tries + 1))
		if [ "$tries" -gt 600 ] || ! kill -0 "$agent" 2>/dev/null; then
			fail "the agent did not start: $(cat agent.log)"
		fi
		sleep 0.05
	done
}

# list_servers sends the placeholder to an address, with some CAs, and demands a status.
# The header goes through a pipe, since all users of a machine can read a command's arguments.
list_servers() {
	# shellcheck disable=SC2016 # The line is only shown.
	printf '$ curl -H "Authorization: Bearer $TOKEN" %s/servers\n' "$DEV_HETZNER_URL"
	status=$(printf 'Authorization: Bearer %s\n' "$TOKEN" | curl -q -sS --noproxy '*' --max-time 20 -H @- \
		--connect-to "::$1" --cacert "$2" -o reply -w '%{http_code}' "$DEV_HETZNER_URL/servers")
	# At a made-up host the agent gives an error twice, in two clouds' forms. One is enough to read.
	printf '%s %s\n' "$status" "$(sed 's/},"id":.*/}}/' reply)"
	[ "$status" = "$3" ] || fail "expected the status $3"
}

# from_pod calls as a pod does that has its agent's two files as /etc/hosts and as its CAs.
from_pod() {
	start_agent "$1"
	address=$(awk '$1 !~ /[#:]/ && /api\.hetzner\.test/ { print $1; exit }' "pod-$1/hosts")
	[ -n "$address" ] || fail "the agent does not answer for the cloud's host: $(cat agent.log)"
	list_servers "$address:" "pod-$1/ca.crt" "$2"
}

command -v curl >/dev/null || fail "install curl"
printf '\nThe broker and the agents are real. The clouds are stand-ins on loopback.\n'

say "The broker has acme's Hetzner token. The platform gets a placeholder in its place."
run credctl placeholder acme-hetzner >fields.txt
cat fields.txt
TOKEN=$(awk '$1 == "TOKEN" { print $2 }' fields.txt)

say "acme's controller dials the cloud. Its agent answers, and the broker makes the call."
from_pod acme 200

say "A thief tries the placeholder at the cloud itself."
list_servers "$DEV_HETZNER_ADDR" ca.crt 401

say "The thief tries it from the pod of another tenant."
from_pod globex 403

say "A suspension stops acme's controller too, at once."
credctl suspend --credential acme-hetzner >/dev/null
echo '$ credctl suspend --credential acme-hetzner'
from_pod acme 403
credctl resume --credential acme-hetzner >/dev/null

say "A caller can also be handed a short-lived session, for an endpoint that is paired with it."
run credctl get env:MACHINE_ACME --endpoint https://ec2.eu-central-1.amazonaws.com -o env
status=0
run credctl get env:MACHINE_ACME --endpoint https://tenant.example 2>&1 || status=$?
[ "$status" -eq 3 ] || fail "expected a denial, and got exit status $status"

say "Every decision is in the audit log."
run tail -n 1 audit.log
