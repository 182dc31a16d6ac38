package rootform

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/credbroker/credbroker/internal/secret"
)

// Recognize returns whose root a Secret's data looks like, as the name of a vocabulary such as aws or http-basic.
// [Read] may still refuse it. It goes by names alone, so any Secret with a key token looks like an API token,
// and a placeholder looks like a root.
func Recognize(data Data) (provider string, found bool) {
	damaged := "" // the first provider that has its own kind of file here, but no root in it
	for _, v := range vocabularies {
		c := v.scan(data)
		if v.recognizes(c) {
			return v.provider, true
		}
		for key := range c.files {
			if damaged == "" && !v.fileUnder(key).isGeneric {
				damaged = v.provider
			}
		}
	}
	return damaged, damaged != ""
}

func (v *vocabulary) recognizes(c contents) bool {
	present := map[string]bool{}
	for _, s := range c.settings {
		if s.term == nil || s.value == "" || v.fits != nil && !v.fits(s.value) {
			continue
		}
		if s.format != nil && v.holdsSecret(s) {
			return true
		}
		present[s.term.names[0]], present[s.term.field] = true, true
	}
	for _, anyOf := range v.signs {
		if !slices.ContainsFunc(anyOf, func(name string) bool { return present[name] }) {
			return false
		}
	}
	return true
}

// Secrets returns each secret value that a Secret's data has for a provider: those of every cloud or profile,
// whether or not a login would use them. A file that cannot be parsed counts as one value.
func Secrets(provider string, data Data) []secret.Value {
	v := vocabularyOf(provider)
	c := v.scan(data)
	texts := v.secretsIn(c.settings)
	for _, key := range slices.Sorted(maps.Keys(c.broken)) {
		texts = append(texts, string(data[key]))
	}
	return valuesOf(texts)
}

// Secrets is [Secrets] of the data that the root was read from, with no second parse.
func (r *Root) Secrets() []secret.Value { return valuesOf(r.vocabulary.secretsIn(r.contents.settings)) }

func valuesOf(texts []string) []secret.Value {
	values := make([]secret.Value, len(texts))
	for i, text := range texts {
		values[i] = secret.New(text)
	}
	return values
}

func (v *vocabulary) secretsIn(settings []*setting) []string {
	var texts []string
	for _, s := range settings {
		if !v.holdsSecret(s) {
			continue
		}
		texts = append(texts, s.value)
		texts = append(texts, v.secretsWithin(s.value)...)
		// A private key is the same in another key file.
		if key := googleKeyIn(s.value); s.term.isDocument && key.PrivateKey != "" {
			texts = append(texts, key.PrivateKey)
		}
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

type googleKey struct {
	Type       string `json:"type"`
	PrivateKey string `json:"private_key"`
}

func googleKeyIn(value string) (key googleKey) {
	_ = json.Unmarshal(Decoded(secret.New(value)), &key) // What is not JSON is no key.
	return key
}
