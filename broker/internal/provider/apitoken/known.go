package apitoken

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/cloud/knownapi"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providers/profiles"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// maxActionBody bounds the body of a call that is told from a refused one only by its body.
const maxActionBody = 4 << 10

var errUnreadableAction = fault.New(fault.InvalidRequest,
	"the broker cannot tell which action this is; send it as uncompressed JSON, with a well-formed query")

// A knownMinter is the minter of a Credential with spec.http.api. It also keeps the caller from making or
// reading other credentials at that API.
type knownMinter struct {
	*minter
	api *knownapi.API
}

var _ provider.BodyReader = knownMinter{}

// Transport empties the fields of a reply that hold a credential.
func (m knownMinter) Transport() http.RoundTripper {
	return withholder{m.minter.Transport(), m.api.Withheld}
}

// BodyLimit lets every body stream past, except one that may name a refused action.
func (m knownMinter) BodyLimit(call *provider.Call) int {
	if m.refusedActionsAt(call) == nil {
		return 0
	}
	return maxActionBody
}

// Inspect names a call by its method and path. It refuses those that make or show a credential,
// whatever the operator's rules say.
func (m knownMinter) Inspect(call *provider.Call) (provider.Operation, error) {
	method, target := call.Grant.Request()
	named := provider.Operation{Name: profiles.RequestName("", method, target.Path())}
	if m.api.Refuses(target.Segments) {
		return named, refuse(method + " " + printable.Clip(target.Path(), 200))
	}
	for _, action := range m.refusedActionsAt(call) {
		mentioned, err := mentions(call, action)
		if err != nil {
			return named, err
		}
		if mentioned {
			return named, refuse("the action " + action)
		}
	}
	return named, nil
}

func refuse(what string) error {
	return fault.New(fault.RequestNotAllowed, "%s can make or show a credential, so the broker does not relay it", what)
}

// refusedActionsAt returns the names of the refused actions that have the call's path.
func (m knownMinter) refusedActionsAt(call *provider.Call) (names []string) {
	_, target := call.Grant.Request()
	for _, action := range m.api.RefusedActions {
		if action.Paths.Match(target.Segments) {
			names = append(names, action.Name)
		}
	}
	return names
}

// mentions looks for a word in the query, and in every string of the body. So it does not matter
// which of the two a server prefers, or what it makes of a key that is there twice.
func mentions(call *provider.Call, word string) (bool, error) {
	_, target := call.Grant.Request()
	query, err := url.QueryUnescape(target.Query())
	if err != nil || len(call.Body) > 0 && !provider.IsPlainJSON(call.Header) {
		return false, errUnreadableAction
	}
	texts := []string{query}
	decoder := json.NewDecoder(bytes.NewReader(call.Body))
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return false, errUnreadableAction
		}
		if text, isString := token.(string); isString {
			texts = append(texts, text)
		}
	}
	hasWord := func(text string) bool { return strings.Contains(strings.ToLower(text), word) }
	return slices.ContainsFunc(texts, hasWord), nil
}
