package root

import (
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/internal/providers"
	"github.com/credbroker/credbroker/internal/providers/rootform"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	// A password of up to longestDummy bytes, such as "x", only fills the place beside a key.
	longestDummy = 3
	// From shortestKey bytes, the user of USER:PASSWORD is taken for a key.
	shortestKey = 16
	// A value under shortestSought bytes could be in a file by chance.
	shortestSought = 8
)

// longDummies are the fixed passwords that some APIs want beside a key.
var longDummies = []string{"api_token", "x-oauth-basic"}

// keyLine matches the last full line of a private key, in PEM or in PEM within JSON.
var keyLine = regexp.MustCompile(`([A-Za-z0-9+/]{64})(?:\\n|\r?\n)(?:[A-Za-z0-9+/=]{1,64}(?:\\n|\r?\n))?-----END [A-Z ]*PRIVATE KEY`)

// Declared returns the fields as those of a provider, with the secrecy that the table of providers gives them.
func Declared(provider string, fields ...Field) []Field {
	declared := slices.Clone(fields)
	for i, f := range declared {
		declared[i].provider = provider
		declared[i].secrecy = providers.SecrecyOf(provider, f.Name)
	}
	return declared
}

// Basic returns the user and password of basic authentication, and whether one field had both.
func (r Root) Basic() (user, password secret.Value, inOne bool) {
	var pair secret.Value
	for _, f := range r.fields {
		switch f.secrecy {
		case providers.BasicUser:
			user = r.Get(f)
		case providers.BasicPassword:
			password = r.Get(f)
		case providers.BasicPair:
			pair = r.Get(f)
		case providers.Secret, providers.Public:
		}
	}
	if pair.Empty() || !password.Empty() {
		return user, password, false
	} else if !user.Empty() {
		return user, pair, false
	}
	before, after, _ := strings.Cut(pair.Reveal(), ":")
	return secret.New(before), secret.New(after), true
}

// Secrets returns the values that prove who the root's holder is.
func (r Root) Secrets() []secret.Value {
	user, password, inOne := r.Basic()
	var secrets []secret.Value
	for _, f := range r.fields {
		// A pair that has a password beside it is not used, but may still be good.
		if f.secrecy == providers.Secret || f.secrecy == providers.BasicPair && !inOne && r.Get(f) != password {
			secrets = append(secrets, r.Get(f))
		}
	}
	userLength, passwordLength := len(user.Reveal()), len(password.Reveal())
	isDummy := passwordLength <= longestDummy || slices.Contains(longDummies, password.Reveal())
	switch {
	case isDummy && userLength > passwordLength:
		return append(secrets, user)
	case inOne && userLength >= shortestKey:
		return append(secrets, user, password)
	}
	return append(secrets, password)
}

// In reports whether one of the texts holds a secret part of the root, and which is the first.
func (r Root) In(texts ...string) (index int, found bool) {
	sought := append(r.Secrets(), r.spare...)
	// Refusing a file in error does less harm than masking a reply in error, so here both halves of a pair count.
	if user, _, inOne := r.Basic(); inOne {
		sought = append(sought, user)
	}
	for _, value := range sought {
		// A private key is the same in another document.
		if line := keyLine.FindSubmatch(rootform.Decoded(value)); line != nil {
			sought = append(sought, secret.New(string(line[1])))
		}
	}
	sought = slices.DeleteFunc(sought, func(value secret.Value) bool { return len(value.Reveal()) < shortestSought })
	index = slices.IndexFunc(texts, mask.New(sought...).In)
	return index, index >= 0
}
