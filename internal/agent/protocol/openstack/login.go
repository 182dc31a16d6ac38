package openstack

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/placeholder"
)

// A placeholderLogin is what a POST to /auth/tokens claims.
type placeholderLogin struct {
	// names are those of the user and of the application credential. Each must be verified with the secret.
	// A token has no name, and then the only one is empty.
	names  []string
	secret string
	scope  any
}

// A method has the fields of each way to log in that a placeholder has.
type method struct {
	ID, Name, Secret string
	User             struct{ ID, Name, Password string }
}

// mentionsPlaceholder reports whether a body has any part of a placeholder, even behind JSON's escapes.
func mentionsPlaceholder(body []byte) bool {
	var decoded any
	_ = json.Unmarshal(body, &decoded)    // What is not JSON is searched as it is.
	unescaped, _ := json.Marshal(decoded) // It came from JSON.
	text := string(body) + string(unescaped)
	_, found := placeholder.Find(text)
	return found || placeholder.HasKeystoneID(text)
}

func readLogin(body []byte) (placeholderLogin, error) {
	var request struct {
		Auth struct {
			Identity map[string]json.RawMessage
			Scope    any
		}
	}
	var methods []string
	var given method
	malformed := refusal.Malformed("a placeholder logs in to Keystone v3 with exactly one of the methods " +
		"password, application_credential and token")
	if err := json.Unmarshal(body, &request); err != nil {
		return placeholderLogin{}, malformed
	}
	identity := request.Auth.Identity
	if err := json.Unmarshal(identity["methods"], &methods); err != nil || len(methods) != 1 || len(identity) != 2 {
		return placeholderLogin{}, malformed
	}
	if err := json.Unmarshal(identity[methods[0]], &given); err != nil {
		return placeholderLogin{}, malformed
	}

	asked := placeholderLogin{scope: request.Auth.Scope}
	switch methods[0] {
	case "password":
		asked.secret, asked.names = given.User.Password, distinct(given.User.ID, given.User.Name)
	case "application_credential":
		asked.secret, asked.names = given.Secret, distinct(given.ID, given.Name, given.User.ID, given.User.Name)
	case "token":
		asked.secret, asked.names = given.ID, []string{""}
	default:
		return placeholderLogin{}, malformed
	}
	if len(asked.names) == 0 {
		return placeholderLogin{}, errHalfPlaceholder
	}
	return asked, nil
}

// distinct returns each name that is not empty once.
func distinct(names ...string) []string {
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	slices.Sort(names)
	return slices.Compact(names)
}

// isScopeOf reports whether a login asks for no scope, or for the project that a token has.
func isScopeOf(scope any, token map[string]any) bool {
	if scope == nil || scope == "unscoped" {
		return true
	}
	asked, _ := scope.(map[string]any)
	return len(asked) == 1 && refersTo(asked["project"], token["project"])
}

// refersTo reports whether a reference is to a project or a domain. As in Keystone, an id decides by itself.
func refersTo(reference, object any) bool {
	asked, _ := reference.(map[string]any)
	actual, _ := object.(map[string]any)
	if id, _ := asked["id"].(string); id != "" {
		return id == actual["id"]
	}
	name, _ := asked["name"].(string)
	actualName, _ := actual["name"].(string)
	inDomain := asked["domain"] == nil || refersTo(asked["domain"], actual["domain"])
	return name != "" && strings.EqualFold(name, actualName) && inDomain
}
