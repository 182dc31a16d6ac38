package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	maxValue = 253
	// maxKeysValue is for a value that is a whole JWKS or CA bundle.
	maxKeysValue = 64 << 10
)

// A variable is what a template writes between $( and ).
type variable string

const nameVariable variable = "name"

var (
	// metadataKey is the form that Kubernetes gives the key of a label or an annotation.
	metadataKey = regexp.MustCompile(`^([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$`)
	// literalForm has no character that is a wildcard, a quote, an escape or a separator in any field. The dot is
	// the exception, and a blank says whether it may have one.
	literalForm = regexp.MustCompile(`^[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?$`)

	// dataAnnotations are those in which well-known tools keep a copy of a Secret's data.
	dataAnnotations = []string{
		"kubectl.kubernetes.io/last-applied-configuration", "kapp.k14s.io/original",
		"objectset.rio.cattle.io/applied", "banzaicloud.com/last-applied", "openshift.io/token-secret.value",
	}
)

// CopiesData reports whether an annotation is one in which a well-known tool keeps a copy of a Secret's data.
func CopiesData(annotation string) bool { return slices.Contains(dataAnnotations, annotation) }

func (v variable) check() error {
	source, key, _ := strings.Cut(string(v), ".")
	switch {
	case v == nameVariable:
		return nil
	case source != "labels" && source != "annotations" || !metadataKey.MatchString(key):
		return fmt.Errorf("has the unknown variable $(%s); the variables are $(name), $(labels.KEY) and "+
			"$(annotations.KEY)", printable.Clip(string(v), 64))
	case source == "annotations" && CopiesData(key):
		return fmt.Errorf("has $(%s), which holds the Secret's data; use an annotation of your own", v)
	}
	return nil
}

// of returns the variable's value, which is empty if the Secret has none.
func (v variable) of(secret SecretMeta) string {
	switch source, key, _ := strings.Cut(string(v), "."); source {
	case "labels":
		return secret.Labels[key]
	case "annotations":
		return secret.Annotations[key]
	default:
		return secret.Name
	}
}

// set gives a Secret a value for the variable. Its maps must not be nil.
func (v variable) set(secret *SecretMeta, value string) {
	switch source, key, _ := strings.Cut(string(v), "."); source {
	case "labels":
		secret.Labels[key] = value
	case "annotations":
		secret.Annotations[key] = value
	default:
		secret.Name = value
	}
}

// describe returns the variable as the Secret's author knows it.
func (v variable) describe() string {
	if v == nameVariable {
		return "the Secret's name"
	}
	source, key, _ := strings.Cut(string(v), ".")
	return "the Secret's " + strings.TrimSuffix(source, "s") + " " + key
}

// A blank is one place where a variable stands, and says which values are one literal there.
type blank struct {
	variable variable
	field    string // of the yielded document
	// holdsKeys is true if the variable is all of a JWKS or a CA bundle, where no character means anything to us.
	holdsKeys bool
	// inHost is true if a dot would add a label to a host name.
	inHost bool
	// foldsCase is true if the cloud takes values that differ only in case for the same.
	foldsCase bool
	// before and after, unless empty, are the text that alone marks where the value begins or ends.
	before, after string
	// prefix is what every value begins with.
	prefix string
}

// check never quotes the value, which could be anything, a secret included.
func (b blank) check(value string) error {
	fault := ""
	switch {
	case value == "":
		fault = "is missing or empty; set it (a Secret in --secrets-dir has only a name)"
	case b.holdsKeys && len(value) > maxKeysValue:
		fault = fmt.Sprintf("is longer than the limit of %d KiB", maxKeysValue>>10)
	case b.holdsKeys:
		return nil
	case len(value) > maxValue || !literalForm.MatchString(value):
		fault = fmt.Sprintf("must be one literal: up to %d letters, digits, -, _ and ., with a letter or digit at "+
			"each end", maxValue)
	case b.inHost && strings.Contains(value, "."):
		fault = "has a dot, which would add a label to a host name; remove it, or write it in the template"
	case b.foldsCase && value != strings.ToLower(value):
		fault = "has a capital, and IAM ignores case, so it could stand for another tenant; write it in lower case"
	case b.after != "" && !endsAtFirst(strings.TrimPrefix(value, b.prefix), b.after):
		fault = fmt.Sprintf("runs into the %q that follows it, so it could stand for another tenant; "+
			"choose a value without that text", b.after)
	case b.before != "" && strings.LastIndex(b.before+value, b.before) != 0:
		fault = fmt.Sprintf("runs into the %q that precedes it, so it could stand for another tenant; "+
			"choose a value without that text", b.before)
	default:
		return nil
	}
	return errors.New(b.variable.describe() + " " + fault)
}

// endsAtFirst reports whether a reader of value+separator who stops at the first separator gets the whole value.
func endsAtFirst(value, separator string) bool {
	return strings.Index(value+separator, separator) == len(value)
}
