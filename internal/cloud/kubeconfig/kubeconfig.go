// Package kubeconfig reads the login in a kubeconfig that someone else has written. Unlike client-go, it opens
// no file and runs no program. Its errors read on from the kubeconfig's name, and hold no value.
package kubeconfig

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/textfile"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

const (
	maxSize  = 256 << 10
	maxNodes = 10_000
)

// A Login is the cluster and the user of a kubeconfig's current context.
type Login struct {
	Server, Namespace string
	// ServerName is what the server's certificate must name, if that is not its host.
	ServerName string
	// IsInsecure says that the server's certificate is not to be checked.
	IsInsecure bool
	// CA, Certificate and Key are in PEM.
	CA, Certificate string
	Token, Key      secret.Value
}

const (
	runsProgram  = "asks for a program or a plugin, which the broker does not run; use a token or a client certificate"
	namesFile    = "names a file, which the broker does not open; put its content in the kubeconfig itself"
	impersonates = "asks to act as another user, which the broker does not do; use that user's own token"
	isBasic      = "is for basic authentication, which the broker does not use; use a token or a client certificate"
)

// refusals has the settings of a cluster or a user that would change the login.
var refusals = map[string]string{
	"exec": runsProgram, "auth-provider": runsProgram,
	"tokenFile": namesFile, "client-certificate": namesFile, "client-key": namesFile, "certificate-authority": namesFile,
	"as": impersonates, "as-uid": impersonates, "as-groups": impersonates, "as-user-extra": impersonates,
	"username": isBasic, "password": isBasic,
	"proxy-url": "is not used, since a root cannot choose where it is sent; remove it, and set HTTPS_PROXY for the broker",
}

// Read returns the login of the current context.
func Read(text []byte) (Login, error) {
	top, err := parse(text)
	if err != nil {
		return Login{}, err
	}
	r := &reader{}
	context := r.entry(top, "context", r.text(top, "current-context"))
	cluster := r.entry(top, "cluster", r.text(context, "cluster"))
	user := r.entry(top, "user", r.text(context, "user"))
	r.refuse(cluster)
	r.refuse(user)
	login := Login{
		Server:      r.text(cluster, "server"),
		Namespace:   r.text(context, "namespace"),
		ServerName:  r.text(cluster, "tls-server-name"),
		IsInsecure:  strings.EqualFold(r.text(cluster, "insecure-skip-tls-verify"), "true"),
		CA:          r.data(cluster, "certificate-authority-data"),
		Certificate: r.data(user, "client-certificate-data"),
		Token:       secret.New(r.text(user, "token")),
		Key:         secret.New(r.data(user, "client-key-data")),
	}
	if login.Token.Empty() && login.Key.Empty() {
		r.fail("has a user with neither token nor client-key-data; add one")
	}
	if r.err != nil {
		return Login{}, r.err
	}
	return login, nil
}

// Secrets returns the tokens, keys and passwords of all users, whether or not the login could be used.
func Secrets(text []byte) (secrets []string) {
	top, _ := parse(text) // What is no kubeconfig has none.
	r := &reader{}
	for _, item := range r.items(top, "users") {
		user := r.value(item, "user")
		secrets = append(secrets, r.text(user, "token"), r.text(user, "password"),
			r.text(user, "client-key-data"), r.data(user, "client-key-data"))
	}
	return slices.DeleteFunc(secrets, func(text string) bool { return text == "" })
}

func parse(raw []byte) (top *yaml.Node, _ error) {
	if len(raw) > maxSize {
		return nil, fmt.Errorf("is larger than the limit of %d KiB; keep only the cluster that is used", maxSize>>10)
	}
	text, err := textfile.Decode(raw)
	if err != nil {
		return nil, err
	}
	notOne := errors.New("is not a kubeconfig: one YAML or JSON object, or that in base64")
	for document, err := range yamltree.DocumentsWithin(text, maxNodes) {
		switch {
		case err != nil:
			return nil, err
		case document.Tag == "!!null":
		case top != nil || document.Kind != yaml.MappingNode:
			return nil, notOne
		default:
			top = document
		}
	}
	if top == nil {
		return nil, notOne
	}
	return top, nil
}

// A reader keeps the first error. Its methods take a nil node for an empty one.
type reader struct{ err error }

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

// value returns nil if the key is absent or empty.
func (r *reader) value(mapping *yaml.Node, key string) (found *yaml.Node) {
	for _, pair := range yamltree.Pairs(mapping) {
		isEmpty := pair.Value.Tag == "!!null" || pair.Value.Value == "" && len(pair.Value.Content) == 0
		if pair.Key.Value != key || isEmpty {
			continue
		}
		if found != nil {
			r.fail("has %s a second time in line %d; keep one", key, pair.Key.Line)
		}
		found = pair.Value
	}
	return found
}

func (r *reader) text(mapping *yaml.Node, key string) string {
	value := r.value(mapping, key)
	if value == nil {
		return ""
	}
	if value.Kind != yaml.ScalarNode {
		r.fail("has a list or a mapping for %s in line %d; put the value in quotes", key, value.Line)
	}
	return strings.TrimSpace(value.Value)
}

func (r *reader) data(mapping *yaml.Node, key string) string {
	decoded, err := base64.StdEncoding.DecodeString(r.text(mapping, key))
	if err != nil {
		r.fail("has %s that is not in base64; 'kubectl config view --raw' prints it whole", key)
		return ""
	}
	return strings.TrimSpace(string(decoded))
}

func (r *reader) items(mapping *yaml.Node, key string) []*yaml.Node {
	if list := r.value(mapping, key); list != nil && list.Kind == yaml.SequenceNode {
		return list.Content
	}
	return nil
}

// entry returns the context, the cluster or the user that has a name.
func (r *reader) entry(top *yaml.Node, kind, name string) *yaml.Node {
	var found []*yaml.Node
	for _, item := range r.items(top, kind+"s") {
		if r.text(item, "name") == name {
			found = append(found, r.value(item, kind))
		}
	}
	if len(found) != 1 {
		r.fail("has a current-context that leads to %d %ss; it must lead to one", len(found), kind)
		return nil
	}
	return found[0]
}

func (r *reader) refuse(entry *yaml.Node) {
	for _, pair := range yamltree.Pairs(entry) {
		key := pair.Key.Value
		if why, isRefused := refusals[key]; isRefused && r.value(entry, key) != nil {
			r.fail("has %s in line %d, which %s", key, pair.Key.Line, why)
		}
	}
}
