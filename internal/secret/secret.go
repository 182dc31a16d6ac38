// Package secret holds values that must not be printed by accident.
package secret

import (
	"fmt"
	"io"
	"log/slog"
)

// Mask is what a Value prints as.
const Mask = "[secret]"

// A Value is a secret string. It prints as Mask under fmt, slog and the
// encoding packages. The zero Value is empty.
type Value struct {
	// fmt cannot call methods on an unexported field of another struct, and
	// prints its insides. Behind a pointer, those are only an address.
	text *string
}

// New wraps text.
func New(text string) Value { return Value{&text} }

// Reveal returns the text. Its call sites are all the places where a secret is used.
func (v Value) Reveal() string {
	if v.text == nil {
		return ""
	}
	return *v.text
}

// Empty reports whether there is no text.
func (v Value) Empty() bool { return v.text == nil || *v.text == "" }

// Format implements fmt.Formatter.
func (Value) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, Mask) }

// LogValue implements slog.LogValuer.
func (Value) LogValue() slog.Value { return slog.StringValue(Mask) }

// MarshalText implements encoding.TextMarshaler, which JSON and YAML encoders use.
func (Value) MarshalText() ([]byte, error) { return []byte(Mask), nil }
