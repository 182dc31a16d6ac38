package agent

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestFlagsThatDoNotGoWithInterception(t *testing.T) {
	t.Setenv(placeholderVariable, "")
	const both = "--intercept shared --state-dir state "
	for flags, want := range map[string]string{
		"--intercept shared":                      "needs --state-dir",
		"--state-dir state":                       "need --intercept",
		both + "--ca-bundle-file bundle":          "remove --ca-bundle-file",
		both + "--credential acme":                "remove --credential",
		both + "--intercept-address 192.0.2.1":    "must be a loopback address",
		both + "--intercept-address 127.0.7.1:80": "must be a loopback address",
	} {
		cmd := Command()
		cmd.SetArgs(strings.Fields(flags))
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		if err := cmd.Execute(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", flags, err, want)
		}
	}
}

func TestInterceptedCommandKeepsItsPlaceholders(t *testing.T) {
	for name, want := range map[string]bool{
		"AWS_ACCESS_KEY_ID": false, "AWS_SECRET_ACCESS_KEY": false, "OS_PASSWORD": false, "HZ_TOKEN": false,
		"GOOGLE_SERVICE_ACCOUNT": false, "AZURE_CLIENT_SECRET": false, "MACHINE_NAME": false,
		"CREDBROKER_TOKEN_FILE": true, "MACHINE_ACME_SECRET_ACCESS_KEY": true,
	} {
		if got := isWithheldWhenIntercepting(name + "=value"); got != want {
			t.Errorf("%s: withheld is %v", name, got)
		}
	}
}

func TestSidecarProxies(t *testing.T) {
	for _, c := range []struct{ secure, plain, want string }{
		{"", "http://proxy.test:3128", "[]"},
		{"proxy.test:3128", "http://other.test:3128", "[http://proxy.test:3128]"},
		{"https://proxy.test", "http://proxy.test:3128", "[http://proxy.test:3128 https://proxy.test]"},
	} {
		for name, value := range map[string]string{"HTTPS_PROXY": "", "https_proxy": c.secure, "HTTP_PROXY": c.plain} {
			t.Setenv(name, value)
		}
		if got := fmt.Sprint(sidecarProxies()); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
