//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/placeholder"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakenutanix"
	"github.com/credbroker/credbroker/internal/testing/fakevcd"
	"github.com/credbroker/credbroker/internal/testing/sessionbook"
)

const (
	nutanixSpec  = `endpoints: ["` + fakenutanix.URL + `"]` + "\nnutanix: {}"
	directorSpec = "endpoints: [" + fakevcd.URL + "]\nvcd: {}"

	prismAPI         = fakenutanix.URL + fakenutanix.Base
	directorSessions = fakevcd.URL + "/cloudapi/1.0.0/sessions"
)

var (
	directorPassword = map[string]string{"ORG": "acme", "USERNAME": "machines", "PASSWORD": rootToken("password")}
	directorToken    = map[string]string{"ORG": "acme", "API_TOKEN": rootToken("token")}
)

func servePrism(r *interceptRig) (_ *fakenutanix.Prism, root map[string]string) {
	prism := fakenutanix.New()
	prism.Allow("acme", "machines", rootToken("prism"))
	r.serveAt(prism, fakenutanix.URL)
	return prism, map[string]string{"USERNAME": "machines", "PASSWORD": rootToken("prism")}
}

func serveDirector(r *interceptRig) *fakevcd.Director {
	director := fakevcd.New()
	director.AllowPassword("acme", directorPassword["USERNAME"], directorPassword["PASSWORD"])
	director.AllowToken("acme", directorToken["API_TOKEN"])
	r.serveAt(director, fakevcd.URL)
	return director
}

// A sessionClient makes calls as the clients of Prism and Cloud Director do, and keeps all that it has seen.
type sessionClient struct {
	*interceptRig
	web  *http.Client
	seen *strings.Builder
}

type sessionReply struct {
	header http.Header
	// text is the status, and then the body.
	text string
}

// call takes the request as "METHOD URL", and each header as "Name: value". With no reply, the text is the error.
func (c sessionClient) call(request, body string, headers ...string) sessionReply {
	c.t.Helper()
	method, url, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(c.t.Context(), method, url, strings.NewReader(body))
	c.Must(err)
	req.Header.Set("Accept", "application/*;version=37.0")
	req.Header.Set("Content-Type", "application/json")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	reply, err := c.web.Do(req)
	if err != nil {
		return sessionReply{text: err.Error()}
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	c.Must(err)
	fmt.Fprintln(c.seen, reply.Header, string(text))
	return sessionReply{reply.Header, fmt.Sprint(reply.StatusCode, " ", string(text))}
}

func (c sessionClient) expect(reply sessionReply, status string, wants ...string) {
	c.t.Helper()
	if !strings.HasPrefix(reply.text, status+" ") {
		c.t.Errorf("got %s, want status %s", reply.text, status)
	}
	Contains(c.t, reply.text, wants...)
}

func basicHeader(user, password string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func TestInterceptSessions(t *testing.T) {
	t.Parallel()
	intercepted(t, func(r *interceptRig) {
		prism, prismRoot := servePrism(r)
		director := serveDirector(r)
		r.setRoot("prism", prismRoot)
		r.setRoot("password", directorPassword)
		r.setRoot("token", directorToken)
		r.Configure(r.credential("prism", nutanixSpec) + r.credential("password", directorSpec) +
			r.credential("token", directorSpec))
		r.startBroker()
		r.startAgent(interceptedPod)

		c := sessionClient{r, r.podClient(), &strings.Builder{}}
		c.usePrism(prism)
		c.useDirectorsPassword(director)
		c.useDirectorsToken(director)

		for _, book := range []*sessionbook.Book{&prism.Book, &director.Book} {
			if containsAny(c.seen.String(), append(book.Issued(), "legacy-")) {
				t.Errorf("the client has seen a real session:\n%s", c.seen)
			}
			if book.Refused() > 0 {
				t.Error("a login with a placeholder has reached a server")
			}
		}

		// A tenant's own login goes past the broker.
		prism.Allow("own", "own", ownToken)
		director.AllowToken("own", ownToken)
		c.expect(c.call("GET "+prismAPI+"/users/me", "", basicHeader("own", ownToken)), "200", `"name":"own"`)
		c.expect(c.refresh("tenant/own", ownToken), "200", `"access_token":"session-`)
	})
}

// shareOneSession checks what is the same at both servers. The calls are those of a client that has logged in.
// It leaves the Credential suspended.
func (c sessionClient) shareOneSession(name string, book *sessionbook.Book, work, logOut func() sessionReply) {
	c.t.Helper()
	before := len(book.Issued())
	c.expect(logOut(), "200")
	c.expect(work(), "200")
	if len(book.Open()) != 1 || len(book.Issued()) != before {
		c.t.Errorf("%s: after a client's logout, %d sessions are open", name, len(book.Open()))
	}

	book.Expire()
	c.expect(work(), "200")
	if len(book.Issued()) != before+1 {
		c.t.Errorf("%s: an expiry cost %d logins", name, len(book.Issued())-before)
	}

	c.credctl("suspend", "--credential", name)
	c.expect(work(), "403", "credbroker: SUSPENDED")
	if len(book.Open()) != 0 {
		c.t.Errorf("%s: the session is open after a suspension", name)
	}
}

func (c sessionClient) usePrism(prism *fakenutanix.Prism) {
	fields := c.placeholder("prism")
	logIn := func(user, password string) sessionReply {
		return c.call("GET "+prismAPI+"/users/me", "", basicHeader(user, password))
	}
	login := logIn(fields["USERNAME"], fields["PASSWORD"])
	c.expect(login, "200", `"name":"acme"`)
	pair, _, _ := strings.Cut(login.header.Get("Set-Cookie"), ";")
	cookie := "Cookie: " + pair
	listWith := func(header string) sessionReply {
		return c.call("POST "+prismAPI+"/vms/list", `{"kind": "vm"}`, header)
	}
	list := func() sessionReply { return listWith(cookie) }

	c.expect(listWith(basicHeader(fields["USERNAME"], fields["PASSWORD"])), "200")
	c.expect(listWith(cookie[:len(cookie)-1]), "403", `"state":"ERROR"`, "NOT_ALLOWED")
	c.expect(c.call("POST "+prismAPI+"/oauth/client", "{}", cookie), "403", "might make or show a credential")
	for _, half := range []sessionReply{logIn("own", fields["PASSWORD"]), logIn(fields["USERNAME"], ownToken)} {
		c.expect(half, "403", `"state":"ERROR"`)
		if half.header.Get("Set-Cookie") != "" {
			c.t.Error("half a placeholder got a cookie")
		}
	}
	logOut := func() sessionReply { return c.call("GET "+prismAPI+"/logout", "", cookie) }
	c.shareOneSession("prism", &prism.Book, list, logOut)

	// The client goes on after this, so that machine-controller sees no terminal error.
	login = logIn(fields["USERNAME"], fields["PASSWORD"])
	c.expect(login, "403", "SUSPENDED")
	if strings.Contains(login.text, `"state"`) || !strings.HasPrefix(login.header.Get("Set-Cookie"), pair) {
		c.t.Errorf("a login during a suspension got %s with %v", login.text, login.header)
	}
}

func (c sessionClient) useDirector(name string, director *fakevcd.Director, token string) {
	c.t.Helper()
	with := func(request string) sessionReply {
		return c.call(request, "", "Authorization: bearer "+token, placeholder.DirectorHeader+": "+token)
	}
	list := func() sessionReply { return with("GET " + fakevcd.URL + "/api/org") }
	c.expect(list(), "200", `name="acme"`)
	c.expect(with("GET "+directorSessions+"/current"), "200", `"org":{"name":"acme"}`)
	c.expect(with("POST "+fakevcd.URL+"/oauth/tenant/acme/register"), "403", "might make or show a credential")
	c.expect(with("POST "+fakevcd.URL+"/api/vApp/vm-"+fakevcd.ID+"/screen/action/acquireMksTicket"),
		"403", `<Error `, `minorErrorCode="REQUEST_NOT_ALLOWED"`)
	// The server's own 403 is no expiry.
	c.expect(with("GET "+fakevcd.URL+"/api/vApp/vm-"+fakevcd.ID), "403", "No access to entity")
	c.expect(c.call("GET "+fakevcd.URL+"/api/org", "", "Authorization: Bearer own", placeholder.DirectorHeader+": "+token),
		"403", `minorErrorCode="NOT_ALLOWED"`)
	c.shareOneSession(name, &director.Book, list, func() sessionReply { return with("DELETE " + directorSessions) })
}

func (c sessionClient) useDirectorsPassword(director *fakevcd.Director) {
	fields := c.placeholder("password")
	logIn := func(path, user string, headers ...string) sessionReply {
		return c.call("POST "+directorSessions+path, "", append(headers, basicHeader(user, fields["PASSWORD"]))...)
	}
	user := fields["USERNAME"] + "@" + fields["ORG"]
	for _, wrong := range []sessionReply{
		logIn("", fields["USERNAME"]+"@globex"), logIn("", "own@acme"), logIn("/provider", user),
	} {
		c.expect(wrong, "401", "NOT_ALLOWED")
		if wrong.header.Get(placeholder.DirectorHeader) != "" {
			c.t.Error("a refused login got a token")
		}
	}
	login := logIn("", user)
	c.expect(login, "200")
	c.useDirector("password", director, login.header.Get(placeholder.DirectorHeader))
	Contains(c.t, logIn("", user, "User-Agent: go-vcloud-director").text, `"credbroker: SUSPENDED: `)
}

func (c sessionClient) refresh(org, token string) sessionReply {
	return c.call("POST "+fakevcd.URL+"/oauth/"+org+"/token", "grant_type=refresh_token&refresh_token="+token,
		"Content-Type: application/x-www-form-urlencoded")
}

func (c sessionClient) useDirectorsToken(director *fakevcd.Director) {
	token := c.placeholder("token")["API_TOKEN"]
	c.expect(c.refresh("provider", token), "403", "one organization")
	c.expect(c.refresh("tenant/globex", token), "403", "one organization")
	c.expect(c.refresh("tenant/acme", token[:40]), "403", "NOT_ALLOWED")
	c.expect(c.refresh("tenant/acme", token+"%0D%0Aa:b"), "403", "NOT_ALLOWED")
	c.expect(c.refresh("tenant/acme", "own&assertion="+token), "403", "NOT_ALLOWED")
	c.expect(c.refresh("tenant/acme", strings.Repeat("a", 64<<10)+"&b="+token), "400", "64 KiB")
	c.expect(c.call("POST "+fakevcd.URL+"/oauth/tenant/acme/token", "grant_type=jwt-bearer&assertion="+token),
		"403", "makes no other token")

	login := c.refresh("tenant/acme", token)
	c.expect(login, "200")
	var session struct {
		Token string `json:"access_token"`
	}
	c.Must(json.Unmarshal([]byte(strings.TrimPrefix(login.text, "200 ")), &session))
	c.useDirector("token", director, session.Token)
	c.expect(c.refresh("tenant/acme", token), "403", "SUSPENDED")
}
