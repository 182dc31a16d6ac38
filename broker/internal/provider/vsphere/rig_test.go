package vsphere_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakevcenter"
	"github.com/credbroker/credbroker/internal/wire"
)

const origin = "https://vcenter.test"

var (
	acme = placeholder.New(secret.New(PlaceholderKey), "acme", "acme", 1)

	vm          = vimsoap.Reference("_this", "VirtualMachine", "vm-1")
	collector   = vimsoap.Reference("_this", "PropertyCollector", "propertyCollector")
	currentTime = vimsoap.Request("CurrentTime", vm)
)

// A rig has a broker before a vCenter, on simulated time. Each profile's name is a caller, and "free" has none.
type rig struct {
	*Rig
	t       *testing.T
	vcenter *fakevcenter.VCenter
	clients map[string]*client.Client
}

func withVCenter(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: New(t), t: t, vcenter: &fakevcenter.VCenter{}, clients: map[string]*client.Client{}}
		r.Serve("vcenter.test:443", r.vcenter)
		r.setPassword(fakevcenter.Password)
		r.Configure(r.credential("acme"))
		r.Start()
		for _, caller := range []string{"free", "machine-controller", "csi"} {
			token := r.Write("token-"+caller, r.Issuer.Token(caller, 24*time.Hour))
			c, err := client.New(client.Config{Addr: Target, CAFile: r.Path("ca.crt"), TokenFile: token}, r.Dialer())
			r.Must(err)
			t.Cleanup(func() { _ = c.Close() })
			r.clients[caller] = c
		}
		test(t, r)
	})
}

func (r *rig) setPassword(password string) {
	r.Mount("secrets/cluster-acme/cloud", map[string]string{"username": fakevcenter.Username, "password": password})
}

func (r *rig) credential(name string) string {
	return fmt.Sprintf(`---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: %s}
spec:
  from: {secretRef: {namespace: cluster-acme, name: cloud}}
  callers:
    - {issuer: platform, subject: free}
    - {issuer: platform, subject: machine-controller, profile: machine-controller}
    - {issuer: platform, subject: csi, profile: csi}
  endpoints: [%s]
  caBundle: %q
  vsphere: {}
`, name, origin, r.CA.PEM)
}

// request returns one as an agent would relay it, with acme's placeholder.
func (r *rig) request(method, path string, body io.Reader) *http.Request {
	ctx := wire.WithPlaceholder(r.t.Context(), wire.Placeholder{ID: acme.ID()})
	request, err := http.NewRequestWithContext(ctx, method, origin+path, body)
	r.Must(err)
	request.Header.Set("Content-Type", vimsoap.ContentType)
	request.Header.Set("Cookie", vimsoap.Cookie+"="+acme.Secret().Reveal())
	request.Header.Set(vimsoap.RESTHeader, acme.Secret().Reveal())
	return request
}

func (r *rig) soap(path string, body []byte) *http.Request {
	return r.request(http.MethodPost, path, strings.NewReader(string(body)))
}

// send returns the reply's status and body, or the refusal.
func (r *rig) send(caller string, request *http.Request) string {
	return outcome(r.clients[caller].Relay("").RoundTrip(request))
}

func outcome(reply *http.Response, err error) string {
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return fmt.Sprint(reply.Status, " ", string(body), " ", err)
}

func (r *rig) passes(caller string, body []byte) string {
	r.t.Helper()
	got := r.send(caller, r.soap("/sdk", body))
	Contains(r.t, got, "200 OK")
	return got
}

func (r *rig) expectSessions(when string, open, logins int) {
	r.t.Helper()
	synctest.Wait()
	if gotOpen, _, gotLogins := r.vcenter.Sessions(); gotOpen != open || gotLogins != logins {
		r.t.Errorf("%s, %d sessions are open after %d logins, want %d after %d", when, gotOpen, gotLogins, open, logins)
	}
}
