package bootstrap

import (
	"strings"
	"testing"
)

func TestEveryStubIsKnownAsOne(t *testing.T) {
	stubs := []string{
		"", " \r\n",
		string(Boothook(AWSSource{Region: "eu-central-1", Object: "s3://b/o"}, []byte("x"))),
		string(Boothook(AWSSource{Region: "eu-central-1", Endpoint: "https://ssm.test", Prefix: "/p", Chunks: 11}, []byte("x"))),
	}
	for _, version := range []string{"", "2.3.0", "2.4.0", "3.0.0", "3.6.0"} {
		for _, from := range []Source{{URL: "https://boot.test", Ticket: NewTicket().Value, CA: []byte("a CA")}, {URL: "s3://b/o"}} {
			if version != "" || from.CA != nil {
				stubs = append(stubs, string(Data{ignition: version}.Stub(from, []byte("x"))))
			}
		}
	}
	for _, stub := range stubs {
		if !IsEmptyOrStub([]byte(stub)) {
			t.Errorf("%q is not known", stub)
		}
		if IsEmptyOrStub([]byte(stub + "\nkubeadm join\n")) {
			t.Errorf("%q hides what follows it", stub)
		}
	}
}

func TestDataThatLooksLikeAStub(t *testing.T) {
	for _, data := range []string{
		`{"ignition": {"version": "3.3.0", "config": {"replace": {"source": "data:,secret"}}}}`,
		`{"ignition": {"version": "3.3.0", "config": {"replace": {"source": "https://a.test"}}}, "storage": {}}`,
		"#include-once\nhttps://a.test/" + strings.Repeat("x", maxUserData),
		`{"ignition": {"version": "3.3.0", "config": {"replace": {"source": "https://user:password@a.test/x"}}}}`,
		"#include-once\nhttps://user:password@a.test/x",
		"\x1f\x8b damaged",
	} {
		if IsEmptyOrStub([]byte(data)) {
			t.Errorf("%.100q would pass", data)
		}
	}
}
