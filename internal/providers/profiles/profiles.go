// Package profiles has the lists of calls that each kind of component makes on each cloud.
//
// # Names
//
// A provider gives each relayed call an operation's name, in one of four forms:
//
//	ec2:RunInstances                           an AWS action, or a method of vSphere's SOAP APIs
//	Microsoft.Compute/virtualMachines/write    an operation of Azure Resource Manager
//	DELETE /v1/servers/42                      a method and an escaped path, with no query
//	compute DELETE /servers/42                 the same, after the type of a service
//
// # Patterns
//
// A pattern is written as a name is, with three additions:
//
//	ec2:Describe*              a * stands for any text without / and :, so it never covers a verb such as :setIamPolicy
//	GET /v1/images/**          a last ** stands for any number of segments, or none, that each fit a *
//	GET,POST /v1/servers       several methods have commas between them
//
// The service, or the namespace, has no wildcard. The first two forms ignore the case of letters, as those clouds do,
// and the other two do not. A slash at the end of a path is ignored.
//
// # Files
//
// Each cloud has a file CLOUD.txt here. CLOUD is the provider's field in a Credential, or the value of spec.http.api.
// A line is empty, a comment, a heading or one pattern. A heading names the profiles that get the patterns under it,
// and a profile may be in any number of headings:
//
//	# What the patterns were taken from.
//	[machine-controller csi]
//	GET /v1/servers/*
//
// A file has at least machine-controller. A profile that it lacks allows only what an operator adds.
// A profile never lifts a provider's own refusals, such as that of a call which makes or
// shows a credential.
package profiles

import (
	"embed"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
)

// The profiles.
const (
	MachineController = "machine-controller"
	CloudController   = "cloud-controller"
	CSI               = "csi"
	Platform          = "platform"
)

// Names returns the name of every profile.
func Names() []string { return []string{MachineController, CloudController, CSI, Platform} }

//go:embed *.txt
var files embed.FS

// A catalog has one cloud's patterns, by their profile.
type catalog map[string][]pattern

var catalogs = sync.OnceValue(func() map[string]catalog {
	all := map[string]catalog{}
	names, _ := fs.Glob(files, "*.txt") // Embedded files are always readable.
	for _, name := range names {
		text, _ := files.ReadFile(name)
		all[strings.TrimSuffix(name, ".txt")] = readCatalog(string(text))
	}
	return all
})

// readCatalog trusts the text, since a test checks every file.
func readCatalog(text string) catalog {
	c := catalog{}
	var heading []string
	for line := range strings.Lines(text) {
		switch line = strings.TrimSpace(line); {
		case line == "", line[0] == '#':
		case line[0] == '[':
			heading = strings.Fields(strings.Trim(line, "[]"))
		default:
			for _, profile := range heading {
				c[profile] = append(c[profile], parse(line))
			}
		}
	}
	return c
}

// Clouds returns, in order, the clouds that have profiles.
func Clouds() []string { return slices.Sorted(maps.Keys(catalogs())) }

// Has reports whether a cloud has profiles.
func Has(cloud string) bool { return catalogs()[cloud] != nil }

// Patterns returns a profile's patterns, sorted and each once.
func Patterns(cloud, profile string) []string {
	var texts []string
	for _, p := range catalogs()[cloud][profile] {
		texts = append(texts, p.text)
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// Allows reports whether a profile, or one of the patterns that an operator has added to it, covers an operation.
func Allows(cloud, profile, operation string, added ...string) bool {
	name := parse(operation)
	return slices.ContainsFunc(catalogs()[cloud][profile], func(p pattern) bool { return p.covers(name) }) ||
		slices.ContainsFunc(added, func(text string) bool { return parse(text).covers(name) })
}

// RequestName returns the name of a call to a REST API. The path is escaped. The service is empty if the API is one.
// A colon is escaped too, so that a * covers a name that has one, such as a key's fingerprint. A provider adds a verb.
func RequestName(service, method, path string) string {
	path = strings.ReplaceAll(path, ":", "%3A")
	return strings.TrimPrefix(service+" "+method+" /"+strings.Trim(path, "/"), " ")
}
