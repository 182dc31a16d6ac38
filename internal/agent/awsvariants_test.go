package agent_test

import (
	"strings"
	"testing"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

func TestMachinesRegionFindsAnyVariantOfEC2(t *testing.T) {
	for _, url := range []string{
		"https://ec2-fips.us-east-2.amazonaws.com", "https://ec2.us-east-2.api.aws", "https://ec2-fips.us-east-2.api.aws",
	} {
		eachPreset(t, func(t *testing.T, p *pod) {
			p.Configure(Credential("acme", Endpoint, url+", https://s3.us-west-2.amazonaws.com"))
			p.Start()
			p.startAgent()
			p.get(ask{region: "us-east-2"})
			Contains(t, p.Audit.String(), url)
			p.refused(ask{region: "us-west-2"}, "ENDPOINT_NOT_PAIRED")
		}, "machine-controller")
	}
}

func TestUsualEC2EndpointComesFirst(t *testing.T) {
	eachPreset(t, func(t *testing.T, p *pod) {
		dualStack := Credential("acme", "{name: acme}", "{name: dual}", "amazonaws.com", "api.aws") + "  tenant: acme\n"
		p.Configure(dualStack + Credential("acme"))
		p.Start()
		p.startAgent()
		id := p.get(ask{}).AccessKeyID
		for _, line := range p.AuditLines() {
			if line.AccessKeyID == id && line.Credential != "acme" {
				t.Errorf("the session is of %s", line.Credential)
			}
		}
	}, "machine-controller")
}

func TestAgentNamesTheSettingThatAnSDKWillTripOn(t *testing.T) {
	t.Setenv("AWS_USE_DUALSTACK_ENDPOINT", "TRUE")
	eachPreset(t, func(t *testing.T, p *pod) {
		p.Start()
		p.startAgent()
		if named := strings.Contains(p.log.String(), "AWS_USE_DUALSTACK_ENDPOINT"); named != (p.preset != "sdk") {
			t.Errorf("the log is:\n%s", p.log)
		}
	})
}
