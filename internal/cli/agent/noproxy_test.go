package agent

import (
	"strings"
	"testing"
)

func TestLoopbackGoesToNoProxy(t *testing.T) {
	const agentURL, loopback = "http://127.0.0.2:9911", "localhost,127.0.0.1,::1,127.0.0.2"
	both := func(list string) string { return "NO_PROXY=" + list + " no_proxy=" + list }
	for given, want := range map[string]string{
		"http_proxy=p":                          both(loopback),
		"HTTP_PROXY=p no_proxy=":                both(loopback),
		"ALL_PROXY=p NO_PROXY=.corp,":           both(".corp," + loopback),
		"https_proxy=p no_proxy=localhost":      both(loopback),
		"all_proxy=p no_proxy=*":                both("*"),
		"http_proxy=p NO_PROXY=a no_proxy=b":    "NO_PROXY=a," + loopback + " no_proxy=b," + loopback,
		"http_proxy= NO_PROXY=a":                "",
		"HTTPS_PROXY=p HTTPS_PROXY=" + agentURL: "",
	} {
		env := strings.Fields(given)
		added := withLoopbackUnproxied(env, agentURL)[len(env):]
		if got := strings.Join(added, " "); got != want {
			t.Errorf("%s: got %q, want %q", given, got, want)
		}
	}
}
