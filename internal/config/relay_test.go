package config

import (
	"strings"
	"testing"
)

func TestRulesGoByActionOnlyOnAWS(t *testing.T) {
	onAWS := sample + "  rules: "
	onHTTP, _, _ := strings.Cut(sample, "  aws:")
	onHTTP += "  http: {auth: bearer}\n  rules: "
	for _, c := range []struct{ text, want string }{
		{onAWS + `[{actions: ["ec2:Describe*", ec2:RunInstances, "*"]}]`, ""},
		{onAWS + `[]`, "spec.rules: is empty"},
		{onAWS + `[{actions: []}]`, "spec.rules[0]: needs actions"},
		{onAWS + `[{methods: [GET], paths: [/]}]`, "spec.rules[0]: needs actions"},
		{onAWS + `[{actions: ["ec2:*"], methods: [GET]}]`, "spec.rules[0]: needs actions"},
		{onAWS + `[{actions: [RunInstances]}]`, "spec.rules[0].actions[0]: must be a service and an action"},
		{onAWS + `[{actions: ["*:Describe*"]}]`, "spec.rules[0].actions[0]: must be a service and an action"},
		{onHTTP + `[{methods: [GET], paths: [/]}]`, ""},
		{onHTTP + `[{actions: ["ec2:*"], methods: [GET], paths: [/]}]`, "spec.rules[0].actions: are only for AWS"},
	} {
		set, err := load(t, c.text)
		switch {
		case c.want == "" && (err != nil || !set.Credentials[0].OnlyRelayed()):
			t.Errorf("%s\nis refused or may be handed out: %v", c.text, err)
		case c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want)):
			t.Errorf("%s\ngot %v, want %q", c.text, err, c.want)
		}
	}
}
