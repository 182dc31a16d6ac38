// Package fakegce stands in for Compute Engine, with the calls of a machine's life. It checks requests as Google's
// reference describes.
package fakegce

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

const (
	projectPath = "/compute/v1/projects/{project}"
	zonePath    = projectPath + "/zones/{zone}"
)

// Compute has a project for each service account that its logins know. An account has rights only in its own project.
type Compute struct {
	logins *fakeoauth.Clouds
	mux    *http.ServeMux

	mu sync.Mutex
	// instances and operations are by their self links.
	instances  map[string]*vm
	operations map[string]object
	// failures has the errors of operations that will fail, by the same links.
	failures map[string]object
	// answered has the replies to calls with a requestId, by their path and that id.
	answered map[string]any
	launched int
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
		failures: map[string]object{}, answered: map[string]any{},
	}
	c.handle(http.MethodGet, zonePath+"/instances", c.list)
	c.handle(http.MethodPost, zonePath+"/instances", c.once(c.insert))
	c.handle(http.MethodPost, zonePath+"/instances/bulkInsert", c.once(c.bulkInsert))
	c.handle(http.MethodPost, projectPath+"/global/instanceTemplates", c.once(c.insertTemplate))
	c.handle(http.MethodGet, zonePath+"/instances/{name}", c.get)
	c.handle(http.MethodDelete, zonePath+"/instances/{name}", c.remove)
	c.handle(http.MethodPost, zonePath+"/instances/{name}/setLabels", c.setLabels)
	c.handle(http.MethodGet, zonePath+"/operations/{name}", c.getOperation)
	c.handle(http.MethodGet, projectPath+"/global/operations/{name}", c.getOperation)
	return c
}

func (c *Compute) ServeHTTP(w http.ResponseWriter, r *http.Request) { c.mux.ServeHTTP(w, r) }

// A method answers one call of the API.
type method func(*http.Request) (any, *apiError)

func (c *Compute) handle(verb, path string, serve method) {
	c.mux.HandleFunc(verb+" "+path, func(w http.ResponseWriter, r *http.Request) {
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

var uuidForm = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// once answers a call that repeats a requestId with the first one's operation, whatever its body has.
func (c *Compute) once(serve method) method {
	return func(r *http.Request) (any, *apiError) {
		id := r.URL.Query().Get("requestId")
		key := r.URL.Path + " " + id
		switch {
		case id == "":
			return serve(r)
		case !uuidForm.MatchString(id):
			return nil, invalid("Invalid value for field 'requestId': '%s'.", id)
		case c.answered[key] != nil:
			return c.answered[key], nil
		}
		operation, failure := serve(r)
		c.answered[key] = operation
		return operation, failure
	}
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
		return &apiError{http.StatusForbidden, "forbidden", "Required permission is missing for " + scopeLink(r)}
	}
	return nil
}

func isAccountOf(project, email string) bool {
	return strings.HasSuffix(email, "@"+project+".iam.gserviceaccount.com")
}

// scopeLink is that of a call's zone, or else of its project's global resources.
func scopeLink(r *http.Request) string {
	project := "https://www.googleapis.com/compute/v1/projects/" + r.PathValue("project")
	if zone := r.PathValue("zone"); zone != "" {
		return project + "/zones/" + zone
	}
	return project + "/global"
}

// startOperation returns an operation that is running. It is done when it is next asked for.
func (c *Compute) startOperation(r *http.Request, kind, target string, targetID int) object {
	name := "operation-" + strings.ToLower(rand.Text())
	link := scopeLink(r) + "/operations/" + name
	c.operations[link] = object{
		"kind": "compute#operation", "name": name, "selfLink": link, "zone": scopeLink(r),
		"operationType": kind, "targetLink": target, "status": "RUNNING",
	}
	if targetID != 0 {
		c.operations[link]["targetId"] = fmt.Sprint(targetID)
	}
	return c.operations[link]
}

func (c *Compute) getOperation(r *http.Request) (any, *apiError) {
	link := scopeLink(r) + "/operations/" + r.PathValue("name")
	operation := c.operations[link]
	if operation == nil {
		return nil, notFound(link)
	}
	operation["status"] = "DONE"
	if failure := c.failures[link]; failure != nil {
		operation["httpErrorStatusCode"] = http.StatusServiceUnavailable
		operation["error"] = object{"errors": []object{failure}}
	}
	return operation, nil
}
