package adopt

import (
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/providers/rootform"
)

// mostIDs bounds the search of one value. A Secret that is in order has one id.
const mostIDs = 8

// withDecoded adds what a value stands for in base64, as Kubermatic's key for Google Cloud does.
func withDecoded(value string) string {
	decoded, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(value)) // Any start that decodes is worth a look.
	return value + " " + string(decoded)
}

// idsIn returns the ids of the placeholders in a value.
func idsIn(value string) (ids []string) {
	text := withDecoded(value)
	for range mostIDs {
		id, found := placeholder.Find(text)
		if !found {
			break
		}
		ids = append(ids, id)
		text = strings.NewReplacer(id, " ", strings.ToUpper(id), " ").Replace(text)
	}
	return ids
}

// looksLikePlaceholder knows every part of every placeholder but AWS's secret key, which has no mark.
func looksLikePlaceholder(value string) bool {
	return idsIn(value) != nil || placeholder.HasIdentifier(withDecoded(value)) || azurename.IsPlaceholderClientID(value)
}

// placeholdersIn returns the keys and fields of a Secret that hold any part of a placeholder.
func (r *record) placeholdersIn(data rootform.Data) (places []string) {
	for key, value := range data {
		if looksLikePlaceholder(string(value)) {
			places = append(places, key)
		}
	}
	login, err := rootform.Read(r.Provider, data, r.Entry)
	if err == nil && places == nil { // A file's syntax can hide a mark.
		for field := range login.Login() {
			if value := login.Get(field).Reveal(); looksLikePlaceholder(value) || r.knows(value) {
				places = append(places, field)
			}
		}
	}
	slices.Sort(places)
	return places
}

// checkOwn refuses a Secret unless its whole login is a placeholder of this Credential: the current one, or one
// that adoption wrote.
func (t *try) checkOwn(login *rootform.Root, current map[string]string) error {
	var currentParts []string
	for _, value := range current {
		currentParts = append(append(currentParts, value), idsIn(value)...)
	}
	isOwn := func(part string) bool { return slices.Contains(currentParts, part) || t.record.knows(part) }

	var foreign, unswapped []string
	for _, key := range slices.Sorted(maps.Keys(t.source.data)) {
		if slices.ContainsFunc(idsIn(string(t.source.data[key])), func(id string) bool { return !isOwn(id) }) {
			foreign = append(foreign, "the key "+key)
		}
	}
	fields := login.Login()
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		switch value := login.Get(field).Reveal(); {
		case isOwn(value) || slices.ContainsFunc(idsIn(value), isOwn):
		case looksLikePlaceholder(value):
			foreign = append(foreign, "the field "+field)
		case fields[field] || current[field] != "":
			unswapped = append(unswapped, field)
		}
	}
	if foreign != nil {
		return t.refuse("foreign-placeholder", "%s holds another Credential's placeholder, in %s; "+
			"find out how it got there, and replace that placeholder", t.From, strings.Join(foreign, " and "))
	}
	if unswapped != nil {
		return t.refuse("half-replaced", "%s is half replaced: %s is no placeholder, and other values are; "+
			"save every part of the new key, also the id or the user's name", t.From, strings.Join(unswapped, " and "))
	}
	return nil
}
