package fakests

import (
	"net/url"
	"strconv"
	"strings"
	"testing"
)

func TestLimits(t *testing.T) {
	policy := func(size int) string { return `{"Statement":"` + strings.Repeat("x", size-16) + `"}` }
	tags := func(n, size int) url.Values {
		form := url.Values{}
		for i := range n {
			member := "Tags.member." + strconv.Itoa(i+1)
			form.Set(member+".Key", strconv.Itoa(i))
			form.Set(member+".Value", strings.Repeat("v", size))
		}
		return form
	}
	for want, forms := range map[string][]url.Values{
		"": {{"Policy": {policy(2048)}}, tags(50, 10), tags(1, 256)},
		"ValidationError": {
			{"Policy": {policy(2049)}}, {"Policy": {policy(2048)}, "PolicyArns.member.1.arn": {"a"}}, tags(51, 1), tags(1, 257),
		},
		"PackedPolicyTooLarge": {tags(50, 256)},
	} {
		for i, form := range forms {
			form.Set("RoleSessionName", "name")
			got := ""
			if refused := (request{Call: Call{Form: form}}).checkLimits(); refused != nil {
				got = refused.code
			}
			if got != want {
				t.Errorf("form %d of %q: got %q", i, want, got)
			}
		}
	}
}
