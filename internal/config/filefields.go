package config

import (
	"path/filepath"
	"reflect"
	"strings"
)

// An input is where documents come from.
type input struct {
	path string
	// isResource is true for a custom resource. Whoever may write one has no say over the broker's disk.
	isResource bool
}

// namesFile reports whether a field of any kind of document holds the path of a file.
// Such a field must be a string, and be named so that this finds it.
func namesFile(field string) bool { return strings.HasSuffix(field, "File") || field == "kubeconfig" }

// fileField refuses a path in a resource. In a file, it makes a relative path start at that file's directory.
func (d *decoder) fileField(value reflect.Value, field string) {
	switch {
	case value.IsZero():
	case d.input.isResource:
		d.report.Errorf(d.at, field,
			"names a file, which a resource cannot; give the content inline, or put this %s in --config", d.at.Kind)
	case !filepath.IsAbs(value.String()):
		value.SetString(filepath.Join(filepath.Dir(d.input.path), value.String()))
	}
}
