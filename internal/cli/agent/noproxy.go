package agent

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

var proxyVariables = []string{"http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"}

// withLoopbackUnproxied keeps a command's requests to the agent from its proxy, if it has one besides the agent.
// Go leaves loopback out by itself, but Python and curl would send the proxy the placeholder and the secret path.
func withLoopbackUnproxied(env []string, agentURL string) []string {
	values := map[string]string{}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		values[name] = strings.TrimSpace(value)
	}
	namesProxy := func(name string) bool { return values[name] != "" && values[name] != agentURL }
	if !slices.ContainsFunc(proxyVariables, namesProxy) {
		return env
	}
	hosts := []string{"localhost", "127.0.0.1", "::1"}
	if address, err := url.Parse(agentURL); err == nil {
		hosts = append(hosts, address.Hostname())
	}
	// A program reads one spelling, and the other only if that is not set. So a new one must begin as the other.
	upper, lower := values["NO_PROXY"], values["no_proxy"]
	return append(env,
		"NO_PROXY="+withHosts(cmp.Or(upper, lower), hosts),
		"no_proxy="+withHosts(cmp.Or(lower, upper), hosts))
}

// withHosts adds to a value of NO_PROXY the hosts that it lacks.
func withHosts(list string, hosts []string) string {
	if list == "*" { // To Python and curl, it means every host only while it stands alone.
		return list
	}
	entries := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	for _, host := range hosts {
		if !slices.Contains(entries, host) {
			entries = append(entries, host)
		}
	}
	return strings.Join(entries, ",")
}
