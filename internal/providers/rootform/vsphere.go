package rootform

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/gcfg.v1/token"
)

var (
	vsphereConf = &format{title: "a vsphere.conf", entryNoun: "vCenter", parse: parseVSphereConf}
	flatYAML    = &format{title: "YAML", parse: parseAzureJSON}
)

// A Secret with only a user and a password is recognized as http-basic.
var vsphere = &vocabulary{
	provider: "vsphere", prefix: "VSPHERE",
	files: []file{
		{format: vsphereConf, keys: []string{"csi-vsphere.conf"}},
		{format: vsphereConf, keys: []string{"config", "cloud-config", "vsphere.conf"}, isGeneric: true},
		{format: flatYAML, keys: []string{"credentials.yaml"}, isGeneric: true},
	},
	// The cloud controller's Secret has each key after its vCenter's name.
	afterHost: regexp.MustCompile(`^[\w-]+(?:\.[\w-]+)+\.(username|password)$`),
	signs:     [][]string{{"PASSWORD"}, {"INFRA_PASSWORD", "HOST_PASSWORD"}},
	terms: []*term{
		identity("USERNAME", "user"),
		field("PASSWORD"),
		{names: []string{"HOST_USERNAME"}, field: "USERNAME", isIdentity: true},
		{names: []string{"HOST_PASSWORD"}, field: "PASSWORD"},
		identity("INFRA_USERNAME", "infraManagementUserUsername"),
		field("INFRA_PASSWORD", "infraManagementUserPassword"),

		checked(either(isOff, hasCABundle), alwaysVerifies, "insecure-flag").inFiles().warns(),
		checked(hasCABundle, alwaysVerifies, "thumbprint").inFiles().warns(),
		checked(hasCABundle, noCertificate, "ca-file").inFiles().warns(),
	},
}

// parseVSphereConf reads the sections [VirtualCenter "HOST"], and [Global], which counts for each of them.
func parseVSphereConf(text []byte) ([]*setting, error) {
	const global = "[Global]" // No host has this name.
	settings, err := parseGcfg(text, func(header []word) string {
		switch {
		case strings.EqualFold(header[1].text, "VirtualCenter") && header[2].kind == token.STRING:
			return gcfgValue(header[2].text)
		case strings.EqualFold(header[1].text, "Global"):
			return global
		}
		return ""
	})
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(settings, func(s *setting) bool { return s.entry != global }) {
		return nil, errors.New(`has nothing in a section [VirtualCenter "HOST"]`)
	}
	supersede(settings)
	for _, s := range settings {
		if s.entry == global {
			s.entry = ""
		}
	}
	return settings, nil
}
