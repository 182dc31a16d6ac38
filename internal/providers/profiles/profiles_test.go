package profiles

import (
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/cloud/knownapi"
	"github.com/credbroker/credbroker/internal/providers"
)

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"ec2:RunInstances", "ec2:RUNINSTANCES", true},
		{"ec2:RunInstances", "ec2:RunInstances2", false},
		{"ec2:Describe*", "ec2:DescribeVpcs", true},
		{"ec2:Describe*", "autoscaling:DescribeTags", false},
		{"ec2:*", "ec2:a:b", false},
		{"kms:*", "\u212ams:Decrypt", false},
		{"ec2:*", "", false},
		{"", "", false},
		{"Microsoft.Compute/disks/read", "microsoft.compute/DISKS/read", true},
		{"Microsoft.Compute/*/read", "Microsoft.Compute/disks/read", true},
		{"Microsoft.Compute/*/read", "Microsoft.Compute/virtualMachines/extensions/read", false},
		{"GET,PUT /v1/servers/*", "PUT /v1/servers/42", true},
		{"GET,PUT /v1/servers/*", "DELETE /v1/servers/42", false},
		{"GET,PUT /v1/servers/*", "GET,PUT /v1/servers/42", false},
		{"GET /v1/servers/*", "GET /v1/servers", false},
		{"GET /v1/servers/*", "GET /v1/servers/42/", true},
		{"GET /v1/servers/*", "GET /v1/servers/42/metrics", false},
		{"GET /v1/servers/*", "GET /v1/SERVERS/42", false},
		{"GET /v1/servers/42", "GET /v1/servers/*", false},
		{"GET /v1/servers/*", "GET /v1/servers/a b", false},
		{"POST /v1/things/*", "POST /v1/things/a:setIamPolicy", false},
		{"POST /v1/things/*:start", "POST /v1/things/a:start", true},
		{"POST /v1/things/*:start", "POST /v1/things/a:stop:start", false},
		{"GET /v1/images/**", "GET /v1/images", true},
		{"GET /v1/images/**", "GET /v1/images/1/actions", true},
		{"GET /v1/images/**", "GET /v1/images/1:export", false},
		{"GET /v1/images/**", "GET /v1", false},
		{"compute GET /", "compute GET /", true},
		{"compute GET /", "compute GET /servers", false},
		{"compute GET /servers", "network GET /servers", false},
		{"compute GET /servers", "GET /servers", false},
		{"GET /servers", "compute GET /servers", false},
	} {
		if got := parse(c.pattern).covers(parse(c.name)); got != c.want {
			t.Errorf("%q covers %q: got %v", c.pattern, c.name, got)
		}
	}
}

func TestCheck(t *testing.T) {
	for cloud, patterns := range map[string][]string{
		"aws":     {"", "*", "*:Describe*", "ec2", "ec2:Run?", "ec2:**", "GET /", "ec2:" + strings.Repeat("a", maxPattern)},
		"hetzner": {"/v1", "get /v1", "* /v1", "GET v1", "GET /v1?a", "GET /v1/[a", "GET /**/a", "GET /a**", "a GET /v1"},
		"other":   {"GET /v1"},
	} {
		for _, text := range patterns {
			if Check(cloud, text) == nil {
				t.Errorf("%q passes for %s", text, cloud)
			}
		}
	}
}

func TestEveryRelayedCloudHasProfiles(t *testing.T) {
	want := knownapi.Names()
	for _, p := range providers.Served() {
		if p.SpecField != "http" {
			want = append(want, p.SpecField)
		}
	}
	withAll := []string{"aws", "azure", "digitalocean", "gcp", "hetzner", "openstack"}
	if slices.Sort(want); !slices.Equal(Clouds(), want) {
		t.Errorf("there are files for %v, and not for %v", Clouds(), want)
	}
	for cloud, c := range catalogs() {
		for _, profile := range Names() {
			if len(c[profile]) == 0 && (profile == MachineController || slices.Contains(withAll, cloud)) {
				t.Errorf("%s.txt does not have %s", cloud, profile)
			}
		}
		for heading := range c {
			if !slices.Contains(Names(), heading) {
				t.Errorf("%s.txt has a heading that is no profile", cloud)
			}
		}
	}
}

func TestEveryShippedLineIsWellFormed(t *testing.T) {
	for _, cloud := range Clouds() {
		text, err := files.ReadFile(cloud + ".txt")
		if err != nil {
			t.Fatal(err)
		}
		underHeading := false
		for line := range strings.Lines(string(text)) {
			switch line = strings.TrimSuffix(line, "\n"); {
			case line == "", line[0] == '#':
			case line[0] == '[' && strings.HasSuffix(line, "]"):
				underHeading = len(line) > len("[]")
			case !underHeading:
				t.Errorf("%s.txt: %q is under no heading", cloud, line)
			case Check(cloud, line) != nil:
				t.Errorf("%s.txt: %q %v", cloud, line, Check(cloud, line))
			}
		}
	}
}

// The other clouds' providers know their own such calls, and test their own files.
func TestNoProfileOfAKnownAPIHasACredentialCall(t *testing.T) {
	for _, cloud := range knownapi.Names() {
		refused := knownapi.Named(cloud).Refused
		for _, profile := range Names() {
			for _, p := range catalogs()[cloud][profile] {
				coversRefused := func(path string) bool {
					method, _, _ := strings.Cut(p.methods, ",")
					return p.covers(parse(RequestName("", method, strings.ReplaceAll(path, "*", "1"))))
				}
				if knownapi.Named(cloud).Refuses(p.segments) || slices.ContainsFunc(refused, coversRefused) {
					t.Errorf("%s.txt: %q covers a call that makes or shows a credential", cloud, p.text)
				}
			}
		}
	}
}
