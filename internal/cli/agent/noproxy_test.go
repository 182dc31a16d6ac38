package agent

import (
	"log/slog"
	"slices"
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

func TestAnInterceptedCommandsProxy(t *testing.T) {
	const agentURL = "http://127.0.0.1:9911"
	for given, want := range map[string]struct{ replaced, warned bool }{
		"HTTP_PROXY":            {},
		"https_proxy":           {replaced: true},
		"ALL_PROXY HTTPS_PROXY": {replaced: true},
		"ALL_PROXY":             {warned: true},
		"all_proxy":             {warned: true},
	} {
		for _, name := range proxyVariables {
			t.Setenv(name, "")
		}
		for name := range strings.FieldsSeq(given) {
			t.Setenv(name, "proxy.test:3128")
		}
		var log strings.Builder
		var s settings
		s.Logger = slog.New(slog.NewTextHandler(&log, nil))
		replaced := slices.Contains(s.withAgentAsProxy(nil, agentURL), "HTTPS_PROXY="+agentURL)
		if replaced != want.replaced || strings.Contains(log.String(), "ALL_PROXY") != want.warned {
			t.Errorf("%s: replaced is %v, and the log has %q; want %+v", given, replaced, log.String(), want)
		}
	}
}
