// Package fakekeystone is a stand-in for Keystone's tokens and application
// credentials, with the rules that a real one keeps. The e2e tests use a real one.
package fakekeystone

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// The one user, who has the roles member and reader in the one project.
const (
	Username  = "machines"
	Password  = `root/"marker"+<password>` //nolint:gosec // Made up, and hard to quote.
	UserID    = "user-id"
	Domain    = "Default"
	Project   = "acme"
	ProjectID = "project-id"
)

var userRoles = []named{{"member"}, {"reader"}}

type (
	object = map[string]any
	named  struct {
		Name string `json:"name"`
	}
)

// A Keystone serves under any path that has /v3 in it. Set its fields before it is used.
type Keystone struct {
	// Catalog has the public URLs of each type of service.
	Catalog map[string][]string
	// TokenLife is an hour if it is zero.
	TokenLife time.Duration
	// Skew is how far its clock is ahead.
	Skew time.Duration

	mu          sync.Mutex
	credentials map[string]ApplicationCredential
	tokens      map[string]token
}

// An ApplicationCredential is the user's. It stays after it has expired.
type ApplicationCredential struct {
	ID, Name, Secret string
	Unrestricted     bool
	Expires          time.Time // zero for never
	Roles            []string
	AccessRules      []map[string]string
}

type token struct {
	credential string // empty for one from the password
	expires    time.Time
}

// Add stores an application credential.
func (k *Keystone) Add(c ApplicationCredential) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.add(c)
}

func (k *Keystone) add(c ApplicationCredential) {
	if k.credentials == nil {
		k.credentials = map[string]ApplicationCredential{}
	}
	k.credentials[c.ID] = c
}

// ApplicationCredentials returns all that it holds, in order of name.
func (k *Keystone) ApplicationCredentials() []ApplicationCredential {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.SortedFunc(maps.Values(k.credentials), func(a, b ApplicationCredential) int { return cmp.Compare(a.Name, b.Name) })
}

// Accepts reports whether a token is valid.
func (k *Keystone) Accepts(id string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.valid(id)
}

func (k *Keystone) now() time.Time { return time.Now().Add(k.Skew).UTC() }

func (k *Keystone) valid(id string) bool {
	t := k.tokens[id]
	_, exists := k.credentials[t.credential]
	return t.expires.After(k.now()) && (exists || t.credential == "")
}

func (k *Keystone) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var in request
	_ = json.NewDecoder(r.Body).Decode(&in) // What is missing is refused below.
	k.mu.Lock()
	status, body := k.answer(w.Header(), r, in)
	k.mu.Unlock()
	if status >= http.StatusBadRequest {
		body = object{"error": object{"code": status, "message": http.StatusText(status)}}
	}
	w.Header().Set("Date", k.now().Format(http.TimeFormat))
	w.Header().Set("Content-Type", "application/json")
	if w.WriteHeader(status); body != nil {
		_ = json.NewEncoder(w).Encode(body) // The client will notice.
	}
}

func (k *Keystone) answer(header http.Header, r *http.Request, in request) (status int, body object) {
	_, path, _ := strings.Cut(r.URL.Path, "/v3")
	call, bearer := r.Method+" "+path, r.Header.Get("X-Auth-Token")
	const credentials = "/users/" + UserID + "/application_credentials"
	switch {
	case call == "POST /auth/tokens":
		return k.login(header, in)
	case !k.valid(bearer):
		return http.StatusUnauthorized, nil
	case call == "DELETE /auth/tokens":
		subject := r.Header.Get("X-Subject-Token")
		if !k.valid(subject) || k.credentials[k.tokens[subject].credential].AccessRules != nil {
			return http.StatusNotFound, nil
		}
		delete(k.tokens, subject)
		return http.StatusNoContent, nil
	case !strings.HasPrefix(path, credentials):
		return http.StatusOK, object{"path": path}
	case k.tokens[bearer].credential != "":
		return http.StatusForbidden, nil
	case call == "POST "+credentials:
		return k.create(in)
	case call == "GET "+credentials:
		list := []object{}
		for _, c := range k.credentials {
			list = append(list, c.render())
		}
		return http.StatusOK, object{"application_credentials": list}
	}
	id := strings.TrimPrefix(call, "DELETE "+credentials+"/")
	if _, ok := k.credentials[id]; !ok {
		return http.StatusNotFound, nil
	}
	delete(k.credentials, id)
	return http.StatusNoContent, nil
}

type request struct {
	Auth struct {
		Identity struct {
			Password struct {
				User struct {
					Name, Password string
					Domain         named
				}
			}
			Credential *struct{ ID, Secret string } `json:"application_credential"`
		}
		Scope *struct {
			Project struct {
				ID, Name string
				Domain   named
			}
		}
	}
	Credential struct {
		Name         string
		Unrestricted bool
		ExpiresAt    string `json:"expires_at"`
		Roles        []named
		AccessRules  []map[string]string `json:"access_rules"`
	} `json:"application_credential"`
}

// zoneless is how Keystone writes when an application credential expires.
const zoneless = "2006-01-02T15:04:05.000000"

func (k *Keystone) login(header http.Header, in request) (status int, body object) {
	now := k.now().Truncate(time.Second)
	t := token{expires: now.Add(cmp.Or(k.TokenLife, time.Hour))}
	zone := "Z"
	domain := object{"id": "default", "name": Domain}
	body = object{
		"issued_at": now.Format(zoneless) + "Z", "audit_ids": []string{"audit-" + rand.Text()}, "methods": []string{"password"},
		"user":    object{"id": UserID, "name": Username, "domain": domain},
		"project": object{"id": ProjectID, "name": Project, "domain": domain},
		"roles":   userRoles, "catalog": k.catalog(),
	}
	user, scope := in.Auth.Identity.Password.User, in.Auth.Scope
	if given := in.Auth.Identity.Credential; given != nil {
		c, ok := k.credentials[given.ID]
		if !ok || c.Secret != given.Secret || scope != nil || !c.Expires.IsZero() && !c.Expires.After(now) {
			return http.StatusUnauthorized, nil
		}
		if t.credential = c.ID; !c.Expires.IsZero() && c.Expires.Before(t.expires) {
			t.expires, zone = c.Expires.UTC(), ""
		}
		body["methods"] = []string{"application_credential"}
		body["application_credential"] = object{"id": c.ID, "name": c.Name, "restricted": !c.Unrestricted, "access_rules": c.AccessRules}
		if c.Roles != nil {
			body["roles"] = slices.DeleteFunc(slices.Clone(userRoles), func(role named) bool { return !slices.Contains(c.Roles, role.Name) })
		}
	} else {
		switch {
		case user.Name != Username || user.Password != Password || user.Domain.Name != Domain:
			return http.StatusUnauthorized, nil
		case scope == nil: // The token is for no project.
			delete(body, "project")
			delete(body, "roles")
			delete(body, "catalog")
		case scope.Project.ID != ProjectID && (scope.Project.Name != Project || scope.Project.Domain.Name != Domain):
			return http.StatusUnauthorized, nil
		}
	}
	body["expires_at"] = t.expires.Format(zoneless) + zone

	id := "gAAAAA" + rand.Text()
	if k.tokens == nil {
		k.tokens = map[string]token{}
	}
	k.tokens[id] = t
	header.Set("X-Subject-Token", id)
	return http.StatusCreated, object{"token": body}
}

func (k *Keystone) catalog() (services []object) {
	for _, kind := range slices.Sorted(maps.Keys(k.Catalog)) {
		var endpoints []object
		for _, url := range k.Catalog[kind] {
			endpoints = append(endpoints, object{"id": "endpoint-id", "interface": "public", "region": "one", "region_id": "one", "url": url})
		}
		services = append(services, object{"id": kind + "-id", "type": kind, "name": kind, "endpoints": endpoints})
	}
	return services
}

func (k *Keystone) create(in request) (status int, body object) {
	asked := in.Credential
	c := ApplicationCredential{ID: rand.Text(), Name: asked.Name, Secret: rand.Text(), Unrestricted: asked.Unrestricted, AccessRules: asked.AccessRules}
	if asked.ExpiresAt != "" {
		c.Expires, _ = time.Parse("2006-01-02T15:04:05", asked.ExpiresAt) // The zero time has passed.
		if !c.Expires.After(k.now()) {
			return http.StatusBadRequest, nil
		}
	}
	for _, role := range asked.Roles {
		if c.Roles = append(c.Roles, role.Name); !slices.Contains(userRoles, role) {
			return http.StatusBadRequest, nil
		}
	}
	k.add(c)
	made := c.render()
	made["secret"] = c.Secret
	return http.StatusCreated, object{"application_credential": made}
}

func (c ApplicationCredential) render() object {
	out := object{"id": c.ID, "name": c.Name, "unrestricted": c.Unrestricted, "expires_at": nil}
	if !c.Expires.IsZero() {
		out["expires_at"] = c.Expires.UTC().Format(zoneless)
	}
	return out
}
