// Package fakegce stands in for Compute Engine, with the calls of a machine's life. It checks requests as Google's
// reference describes.
package fakegce

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

const zonePath = "/compute/v1/projects/{project}/zones/{zone}"

// Compute has a project for each service account that its logins know. An account has rights only in its own project.
type Compute struct {
	logins *fakeoauth.Clouds
	mux    *http.ServeMux

	mu sync.Mutex
	// instances and operations are by their self links.
	instances  map[string]*vm
	operations map[string]object
	launched   int
}

type object = map[string]any

// An apiError is a reply that is not 200.
type apiError struct {
	code            int
	reason, message string
}

func invalid(format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, "invalid", fmt.Sprintf(format, args...)}
}

func notFound(link string) *apiError {
	return &apiError{http.StatusNotFound, "notFound", "The resource '" + link + "' was not found"}
}

// New returns a Compute Engine that accepts the tokens of logins.
func New(logins *fakeoauth.Clouds) *Compute {
	c := &Compute{
		logins: logins, mux: http.NewServeMux(),
		instances: map[string]*vm{}, operations: map[string]object{},
	}
	c.handle(http.MethodGet, "/instances", c.list)
	c.handle(http.MethodPost, "/instances", c.insert)
	c.handle(http.MethodGet, "/instances/{name}", c.get)
	c.handle(http.MethodDelete, "/instances/{name}", c.remove)
	c.handle(http.MethodPost, "/instances/{name}/setLabels", c.setLabels)
	c.handle(http.MethodGet, "/operations/{name}", c.getOperation)
	return c
}

func (c *Compute) ServeHTTP(w http.ResponseWriter, r *http.Request) { c.mux.ServeHTTP(w, r) }

func (c *Compute) handle(method, path string, serve func(*http.Request) (any, *apiError)) {
	c.mux.HandleFunc(method+" "+zonePath+path, func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		var body any
		failure := c.authorize(r)
		if failure == nil {
			body, failure = serve(r)
		}
		w.Header().Set("Content-Type", "application/json; charset=UTF-8")
		if failure != nil {
			w.WriteHeader(failure.code)
			body = object{"error": object{
				"code": failure.code, "message": failure.message,
				"errors": []object{{"domain": "global", "reason": failure.reason, "message": failure.message}},
			}}
		}
		_ = json.NewEncoder(w).Encode(body) // The client will notice.
	})
}

func (c *Compute) authorize(r *http.Request) *apiError {
	grant := c.logins.GoogleGrant(r)
	hasScope := slices.ContainsFunc(strings.Fields(grant.What), func(scope string) bool {
		return scope == "https://www.googleapis.com/auth/compute" ||
			scope == "https://www.googleapis.com/auth/cloud-platform"
	})
	switch {
	case grant.Who == "":
		return &apiError{http.StatusUnauthorized, "authError", "Request had invalid authentication credentials."}
	case !hasScope:
		return &apiError{http.StatusForbidden, "insufficientPermissions", "Request had insufficient scopes."}
	case !isAccountOf(r.PathValue("project"), grant.Who):
		return &apiError{http.StatusForbidden, "forbidden", "Required permission is missing for " + zoneLink(r)}
	}
	return nil
}

func isAccountOf(project, email string) bool {
	return strings.HasSuffix(email, "@"+project+".iam.gserviceaccount.com")
}

func zoneLink(r *http.Request) string {
	return "https://www.googleapis.com/compute/v1/projects/" + r.PathValue("project") + "/zones/" + r.PathValue("zone")
}

// startOperation returns an operation that is running. It is done when it is next asked for.
func (c *Compute) startOperation(r *http.Request, kind, target string) object {
	name := "operation-" + strings.ToLower(rand.Text())
	link := zoneLink(r) + "/operations/" + name
	c.operations[link] = object{
		"kind": "compute#operation", "name": name, "selfLink": link, "zone": zoneLink(r),
		"operationType": kind, "targetLink": target, "status": "RUNNING",
	}
	return c.operations[link]
}

func (c *Compute) getOperation(r *http.Request) (any, *apiError) {
	link := zoneLink(r) + "/operations/" + r.PathValue("name")
	operation := c.operations[link]
	if operation == nil {
		return nil, notFound(link)
	}
	operation["status"] = "DONE"
	return operation, nil
}
