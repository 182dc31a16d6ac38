// Package version names the release that a binary was built from.
package version

import "runtime/debug"

// release is set by the linker: see the Makefile.
var release string

// String returns the release, or "devel" if the build does not say.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
