// Package fakevcd is a stand-in for VMware Cloud Director, with the calls of a Machine's life.
// Each organization has one VDC with one vApp. Every call but the list of versions needs a session's token.
package fakevcd

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/credbroker/credbroker/internal/testing/sessionbook"
)

// These are where the API is, and what each organization has.
const (
	URL      = "https://vcd.cloud.test"
	VDC      = "vdc-one"
	VApp     = "cluster"
	Catalog  = "images"
	Template = "ubuntu"
	Network  = "nodes"
	// ID is the id of each of those, and of the organization.
	ID = "00000000-0000-4000-8000-ffffffffffff"
)

const tokenHeader = "X-Vmware-Vcloud-Access-Token" //nolint:gosec // The name of a header.

// A Director is an http.Handler. AllowPassword and AllowToken make an organization.
type Director struct {
	sessionbook.Book
	mux *http.ServeMux

	mu  sync.Mutex
	vms map[string]*vm // by the last segment of the URL
}

// A call is a request that has proved who sent it.
type call struct {
	*http.Request
	org, session string
}

// New returns a Director with no organization.
func New() *Director {
	d := &Director{mux: http.NewServeMux(), vms: map[string]*vm{}}
	d.mux.HandleFunc("GET /api/versions", func(w http.ResponseWriter, _ *http.Request) {
		writeXML(w, http.StatusOK, `<SupportedVersions><VersionInfo><Version>37.0</Version>`+
			`<LoginUrl>`+URL+`/cloudapi/1.0.0/sessions</LoginUrl></VersionInfo></SupportedVersions>`)
	})
	d.mux.HandleFunc("POST /cloudapi/1.0.0/sessions", d.logInWithPassword)
	d.mux.HandleFunc("POST /cloudapi/1.0.0/sessions/provider", d.logInWithPassword)
	d.mux.HandleFunc("POST /oauth/tenant/{org}/token", d.logInWithToken)
	d.mux.HandleFunc("POST /oauth/provider/token", d.logInWithToken)
	d.handle("GET /cloudapi/1.0.0/sessions/current", func(call) (int, string) { return http.StatusOK, "{}" })
	d.handle("DELETE /cloudapi/1.0.0/sessions/current", func(c call) (int, string) {
		d.LogOut(c.session)
		return http.StatusNoContent, ""
	})
	d.handle("POST /oauth/tenant/{org}/register", func(call) (int, string) { return http.StatusOK, `{"client_id": "new"}` })
	d.serveCatalog()
	d.serveVMs()
	return d
}

// AllowPassword makes a user of an organization.
func (d *Director) AllowPassword(org, user, password string) { d.Allow(org, user+"@"+org, password) }

// AllowToken makes an API token of an organization.
func (d *Director) AllowToken(org, token string) { d.Allow(org, "token of "+org, token) }

func (d *Director) ServeHTTP(w http.ResponseWriter, r *http.Request) { d.mux.ServeHTTP(w, r) }

func (d *Director) logInWithPassword(w http.ResponseWriter, r *http.Request) {
	user, password, _ := r.BasicAuth()
	session := ""
	if strings.HasSuffix(user, "@System") == strings.HasSuffix(r.URL.Path, "/provider") {
		session = d.LogIn(user, password)
	}
	if session == "" {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	w.Header().Set(tokenHeader, session)
	_, _ = io.WriteString(w, "{}")
}

func (d *Director) logInWithToken(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1<<20)
	org := r.PathValue("org")
	if org == "" {
		org = "System"
	}
	session := ""
	if r.PostFormValue("grant_type") == "refresh_token" {
		session = d.LogIn("token of "+org, r.PostFormValue("refresh_token"))
	}
	if session == "" {
		http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
		return
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"access_token": session, "token_type": "Bearer", "expires_in": 2592000})
}

// handle adds a route. A request may have its token twice, but not two different ones.
func (d *Director) handle(pattern string, answer func(call) (status int, body string)) {
	d.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		scheme, session, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		org, second := d.AccountOf(session), r.Header.Get(tokenHeader)
		if org == "" || !strings.EqualFold(scheme, "Bearer") || second != "" && second != session {
			writeXML(w, http.StatusUnauthorized, failure(http.StatusUnauthorized, "This operation is denied."))
			return
		}
		if !strings.Contains(strings.Join(r.Header.Values("Accept"), ","), ";version=") {
			writeXML(w, http.StatusNotAcceptable, failure(http.StatusNotAcceptable, "The request has no API version."))
			return
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		// This is another name of the same session, which no mask of the token would find.
		w.Header().Set("X-Vcloud-Authorization", "legacy-"+session[len(session)-20:])
		status, body := answer(call{r, org, session})
		writeXML(w, status, body)
	})
}

func writeXML(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/*+xml;version=37.0")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

func failure(status int, message string) string {
	return fmt.Sprintf(`<Error majorErrorCode="%d" message=%q/>`, status, message)
}

// href returns the attribute that links to a path.
func href(path string) string { return `href="` + URL + "/api" + path + `"` }

// serveCatalog adds what never changes.
func (d *Director) serveCatalog() {
	const vApp, item = "application/vnd.vmware.vcloud.vApp+xml", "application/vnd.vmware.vcloud.catalogItem+xml"
	org := `<Org ` + href("/org/"+ID) + ` id="urn:vcloud:org:` + ID + `" name="$ORG"/>`
	for path, body := range map[string]string{
		"/org":       `<OrgList>` + org + `</OrgList>`,
		"/org/" + ID: org,
		"/query": `<QueryResultRecords total="1" pageSize="25"><OrgVdcRecord ` + href("/vdc/"+ID) + `/>` +
			`<CatalogRecord ` + href("/catalog/"+ID) + `/></QueryResultRecords>`,
		"/vdc/" + ID: `<Vdc ` + href("/vdc/"+ID) + `><ResourceEntities><ResourceEntity ` + href(vAppPath) +
			` name="` + VApp + `" type="` + vApp + `"/></ResourceEntities></Vdc>`,
		"/catalog/" + ID: `<Catalog ` + href("/catalog/"+ID) + `><CatalogItems><CatalogItem ` + href("/catalogItem/"+ID) +
			` name="` + Template + `" type="` + item + `"/></CatalogItems></Catalog>`,
		"/catalogItem/" + ID: `<CatalogItem><Entity ` + href(templatePath) + `/></CatalogItem>`,
		templatePath:         `<VAppTemplate ` + href(templatePath) + `/>`,
		vAppPath + "/networkConfigSection/": `<NetworkConfigSection><NetworkConfig networkName="` + Network + `">` +
			`<Configuration><FenceMode>bridged</FenceMode></Configuration></NetworkConfig></NetworkConfigSection>`,
		"/task/" + ID: task,
	} {
		d.handle("GET /api"+path, func(c call) (int, string) {
			return http.StatusOK, strings.ReplaceAll(body, "$ORG", c.org)
		})
	}
}
