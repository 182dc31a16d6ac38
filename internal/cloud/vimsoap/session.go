package vimsoap

import (
	"net/http"
	"strings"
)

// Vim is the namespace of vSphere's main API.
const Vim = "urn:vim25"

// These are where a request has its session.
const (
	Cookie        = "vmware_soap_session"
	RESTHeader    = "Vmware-Api-Session-Id"
	cookieElement = "vcSessionCookie"
)

// Tokens returns each session in a request's headers. The REST API's counts only if the request is for that API.
func Tokens(header http.Header, path string) (tokens []string) {
	name := Cookie
	if IsREST(path) {
		name = strings.ToLower(RESTHeader)
		tokens = header.Values(RESTHeader)
	}
	if len(tokens) > 0 {
		return tokens
	}
	for _, cookie := range (&http.Request{Header: header}).CookiesNamed(name) {
		tokens = append(tokens, cookie.Value)
	}
	return tokens
}

// IsREST reports whether a path belongs to the REST API, which has a login of its own.
func IsREST(path string) bool {
	return strings.HasPrefix(path, "/rest/") || strings.HasPrefix(path, "/api/")
}

// IsFile reports whether a path is that of a file in a datastore.
func IsFile(path string) bool { return strings.HasPrefix(path, "/folder/") }

// The agent and the broker speak of a login's objects in these headers. A collector, a filter or a view exists in only
// one session of one replica. If a call comes to another, the agent creates them again.
const (
	// StateHeader names the broker's record of a login's objects. If the reply has another than the
	// request, the broker has sent nothing, and the objects are gone.
	StateHeader = "Credbroker-Vsphere-State"
	// FreshState, in a request, has the broker drop any record that it has.
	FreshState = "fresh"
	// ObjectHeader has the id of the object that a call has created. In a request, it has the id to give that object.
	ObjectHeader = "Credbroker-Vsphere-Object"
)

// ObjectID returns the end of a reference such as session[KEY]ID. It is empty for an object that is no session's own.
func ObjectID(reference string) string {
	_, id, _ := strings.Cut(reference, "]")
	if !strings.HasPrefix(reference, "session[") {
		return ""
	}
	return id
}

// A Use is what a method does with the objects that belong to a session.
type Use int

// The uses. That of most methods is zero.
const (
	Uses Use = iota + 1
	Waits
	Creates
	Destroys
)

var uses = map[string]Use{
	"RetrieveProperties": Uses, "RetrievePropertiesEx": Uses,
	"ContinueRetrievePropertiesEx": Uses, "CancelRetrievePropertiesEx": Uses,
	"CancelWaitForUpdates": Uses, "ModifyListView": Uses,
	"WaitForUpdatesEx": Waits, "WaitForUpdates": Waits, "CheckForUpdates": Waits,
	"CreatePropertyCollector": Creates, "CreateFilter": Creates,
	"CreateContainerView": Creates, "CreateListView": Creates,
	"DestroyPropertyCollector": Destroys, "DestroyPropertyFilter": Destroys, "DestroyView": Destroys,
}

// Use returns what the call does with collectors, filters and views.
func (c *Call) Use() Use {
	if c.Namespace != Vim {
		return 0
	}
	return uses[c.Method]
}

// Is reports whether the call is of a method of urn:vim25.
func (c *Call) Is(method string) bool { return c.Namespace == Vim && c.Method == method }
