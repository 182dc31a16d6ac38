package root

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/providers/rootform"
	"github.com/credbroker/credbroker/internal/secret"
)

// ErrRefused matches the error for a Secret that could be read, but holds no login that suits its Credential.
// The Root that comes with it is good for [Root.In] alone.
var ErrRefused = errors.New("the root is refused")

type refusal struct{ error }

func (refusal) Is(target error) bool { return target == ErrRefused }

// FromSecret assembles a Credential's Root from a Secret in any form. read returns one key's value.
func FromSecret(
	doc *config.Credential, name string, keys []string, fields []Field, read func(key string) ([]byte, error),
) (Root, error) {
	keys, read, err := stampedKeys(fields, keys, read)
	if err != nil {
		return Root{}, err
	}
	provider, data := providerOf(fields), rootform.Data{}
	for _, key := range keys {
		if !rootform.Wants(provider, key) {
			continue
		}
		raw, err := read(key)
		if err != nil {
			return Root{}, err
		}
		data[key] = raw
	}
	found, err := rootform.Read(provider, data, doc.Spec.RootEntry)
	if errors.Is(err, rootform.ErrEntry) {
		return Root{spare: rootform.Secrets(provider, data)}, refusal{fmt.Errorf("in %s, %w", name, err)}
	} else if err != nil {
		return Root{}, fmt.Errorf("in %s, %w", name, err)
	}

	r, missing := Assemble(fields,
		func(f Field) (secret.Value, error) { return found.Get(f.Name), nil },
		func(f Field) string { return name + " " + found.Missing(f.Name) })
	r.Form = found.Form()
	r.takeTrust(doc, found)
	r.spare = slices.DeleteFunc(found.Secrets(), func(value secret.Value) bool {
		return slices.ContainsFunc(fields, func(f Field) bool { return r.Get(f).Reveal() == value.Reveal() })
	})
	// A refused setting comes first, since it is often why a field is missing.
	if err := found.Check(doc); err != nil && missing != nil {
		return r, refusal{fmt.Errorf("in %s, %w; %w", name, err, missing)}
	} else if err != nil {
		return r, refusal{fmt.Errorf("in %s, %w", name, err)}
	}
	return r, missing
}

// CheckConditions is for a source that cannot list its keys. It fails if lookup has a value, such
// as an AUTH_URL, that the Credential does not agree with. Otherwise it sets the root's CA and Unused.
func (r *Root) CheckConditions(doc *config.Credential, lookup func(name string) string) error {
	provider, data := providerOf(r.fields), rootform.Data{}
	for _, name := range rootform.Conditions(provider) {
		if value := lookup(name); value != "" {
			data[name] = []byte(value)
		}
	}
	if len(data) == 0 {
		return nil
	}
	for name, value := range r.values {
		data[name] = []byte(value.Reveal())
	}
	found, err := rootform.Read(provider, data, "")
	if err == nil {
		err = found.Check(doc)
	}
	if err != nil {
		return refusal{err}
	}
	r.takeTrust(doc, found)
	return nil
}

// takeTrust puts the CA in the version and its scope, so that no session goes on with an old CA.
// The part of the version that is shown stays the same.
func (r *Root) takeTrust(doc *config.Credential, found *rootform.Root) {
	r.CA, r.Unused = found.CA(doc), found.Warnings(doc)
	if r.CA != "" {
		r.Version.whole = sha256.Sum256(append(r.Version.whole[:], r.CA...))
		r.Version.scope = sha256.Sum256(append(r.Version.scope[:], r.CA...))
	}
}

func providerOf(fields []Field) string {
	if len(fields) == 0 {
		return ""
	}
	return fields[0].provider
}
