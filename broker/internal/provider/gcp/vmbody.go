package gcp

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxDepth is far beyond the nesting of any of Compute Engine's resources.
const maxDepth = 32

// unattached has the folded names of the fields that name service accounts but give none to a VM.
var unattached = []string{"kmskeyserviceaccount", "sourceserviceaccounts", "targetserviceaccounts"}

// A bodyWalk reads a body once, and checks each field that bears on a VM's account. It goes by a field's name at any
// depth, and not by the operation, so that it also covers the operations that Google adds.
type bodyWalk struct {
	vmAccounts
	body    []byte
	decoder *json.Decoder
	// edited is what takes the place of body[:copied].
	edited []byte
	copied int
}

// A span is a part of the body.
type span struct{ start, end int }

// enforceInBody is enforce for the body alone. isAccount says that the whole body is one account.
func (a vmAccounts) enforceInBody(body []byte, isAccount bool) ([]byte, error) {
	if !utf8.Valid(body) || !json.Valid(body) {
		return nil, unreadable("is not strict JSON")
	}
	w := &bodyWalk{vmAccounts: a, body: body, decoder: json.NewDecoder(bytes.NewReader(body))}
	w.decoder.UseNumber()
	if w.next() != json.Delim('{') {
		return nil, unreadable("is not a JSON object")
	}
	var err error
	if isAccount {
		err = w.wholeAccount()
	} else {
		err = w.object(1)
	}
	if err != nil {
		return nil, err
	}
	if w.copied == 0 {
		return body, nil
	}
	return append(w.edited, body[w.copied:]...), nil
}

// next returns the next token. The body is valid JSON, so there is one.
func (w *bodyWalk) next() json.Token {
	token, _ := w.decoder.Token()
	return token
}

func (w *bodyWalk) key() string {
	name, _ := w.next().(string)
	return name
}

func (w *bodyWalk) offset() int { return int(w.decoder.InputOffset()) }

// raw returns the next value as it is written, and where it is.
func (w *bodyWalk) raw() (json.RawMessage, span) {
	var value json.RawMessage
	_ = w.decoder.Decode(&value) // The body is valid JSON.
	return value, span{w.offset() - len(value), w.offset()}
}

// text reads a string. It takes null for the empty string, as Google does.
func (w *bodyWalk) text() (string, span, error) {
	value, place := w.raw()
	var text string
	if json.Unmarshal(value, &text) != nil {
		return "", place, unreadable("has a service account, or the source of one, that is not a string")
	}
	return text, place, nil
}

// replace must be called in the order of the body.
func (w *bodyWalk) replace(place span, with string) {
	w.edited = append(w.edited, w.body[w.copied:place.start]...)
	w.edited = append(w.edited, with...)
	w.copied = place.end
}

func (w *bodyWalk) value(depth int) error {
	if depth > maxDepth {
		return unreadable("is nested more than " + strconv.Itoa(maxDepth) + " deep")
	}
	switch w.next() {
	case json.Delim('{'):
		return w.object(depth)
	case json.Delim('['):
		for w.decoder.More() {
			if err := w.value(depth + 1); err != nil {
				return err
			}
		}
		w.next()
	}
	return nil
}

// object reads the rest of an object whose opening brace has been read.
func (w *bodyWalk) object(depth int) error {
	seen := map[string]bool{}
	for w.decoder.More() {
		name := fold(w.key())
		check := w.checkFor(name, depth)
		var err error
		switch {
		case check == nil:
			err = w.value(depth + 1)
		case seen[name]:
			err = unreadable("has a field twice")
		default:
			seen[name] = true
			err = check()
		}
		if err != nil {
			return err
		}
	}
	w.next()
	return nil
}

// checkFor returns what reads the value of a field, or nil if the field is an ordinary one.
func (w *bodyWalk) checkFor(foldedName string, depth int) func() error {
	switch {
	case foldedName == "labels":
		return w.labels
	case foldedName == "serviceaccounts":
		return w.accountList
	case unseenSource.MatchString(foldedName):
		return w.source
	case slices.Contains(unattached, foldedName):
		return nil
	case strings.Contains(foldedName, "serviceaccount"), foldedName == "email" && depth == 1:
		return w.address // A managed group has the one, and a zone's instance settings have the other.
	}
	return nil
}

// labels lets a label have any name, such as service_account.
func (w *bodyWalk) labels() error {
	first := w.next()
	if first == nil {
		return nil
	}
	if first != json.Delim('{') {
		return unreadable("has labels that are not an object")
	}
	for w.decoder.More() {
		w.key()
		if _, isNested := w.next().(json.Delim); isNested {
			return unreadable("has a label that is not a string")
		}
	}
	w.next()
	return nil
}

func (w *bodyWalk) source() error {
	name, _, err := w.text()
	if err == nil && name != "" {
		return errUnseenSource
	}
	return err
}

func (w *bodyWalk) address() error {
	asked, _, err := w.text()
	if err == nil && asked != "" && !slices.Contains(w.listed, asked) {
		return unlisted(asked)
	}
	return err
}

// accountList reads the serviceAccounts of a VM, a template or a machine image.
func (w *bodyWalk) accountList() error {
	first := w.next()
	if first == nil {
		return nil
	}
	if first != json.Delim('[') {
		return unreadable("has service accounts that are not a list")
	}
	start := w.offset()
	if !w.decoder.More() {
		w.next()
		return nil
	}
	if w.next() != json.Delim('{') {
		return unreadable("has a service account that is not an object")
	}
	asked, err := w.account()
	if err != nil {
		return err
	}
	entry := span{start, w.offset()}
	given, err := w.choose(asked.email)
	if err != nil {
		return err
	}
	if w.next() != json.Delim(']') {
		return unreadable("gives a VM more than one service account")
	}
	if given == "" {
		w.replace(entry, "")
	} else if given != asked.email {
		w.replace(asked.place, strconv.Quote(given))
	}
	return nil
}

// wholeAccount reads the body of setServiceAccount. With no address and no scopes, that takes a VM's account away.
func (w *bodyWalk) wholeAccount() error {
	asked, err := w.account()
	if err != nil || asked.email == "" && !asked.hasScopes {
		return err
	}
	given, err := w.choose(asked.email)
	switch {
	case err != nil:
		return err
	case given == "":
		return unlisted(asked.email)
	case given != asked.email:
		w.replace(asked.place, strconv.Quote(given))
	}
	return nil
}

// An account is what a caller wrote for one.
type account struct {
	email     string
	place     span // of the email
	hasScopes bool
}

// account reads the rest of an account whose opening brace has been read. It takes only the exact names: Google would
// ignore an address under another, and might then use the default account.
func (w *bodyWalk) account() (account, error) {
	var found account
	seen := map[string]bool{}
	for w.decoder.More() {
		name := w.key()
		var err error
		switch {
		case seen[name]:
			err = unreadable("has a field twice")
		case name == "email":
			found.email, found.place, err = w.text()
		case name == "scopes":
			scopes, _ := w.raw()
			found.hasScopes = string(scopes) != "[]" && string(scopes) != "null"
		default:
			err = unreadable("has a service account with other fields than email and scopes")
		}
		if err != nil {
			return found, err
		}
		seen[name] = true
	}
	w.next()
	return found, nil
}
