//go:build e2e && acceptance

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// A namedServer is a cloud whose address a Machine can replace with that of a tenant's own server.
type namedServer struct {
	// url is the real one.
	url string
	// fields returns what a Machine's spec needs to name another.
	fields func(server *url.URL) object
}

// givesALogin applies a MachineDeployment that names a tenant's server. That server passes each request on to the real
// cloud, but refuses the controller's login. The result is whether the cloud accepted that login.
func (n *namedServer) givesALogin(s *scenario) bool {
	s.t.Helper()
	cloud, err := url.Parse(n.url)
	s.Must(err)
	var statuses Sink
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: s.directClient().Transport,
		Rewrite:   func(p *httputil.ProxyRequest) { p.SetURL(cloud) },
		ModifyResponse: func(reply *http.Response) error {
			if reply.Request.Method == http.MethodPost || reply.Request.Header.Get("Authorization") != "" {
				fmt.Fprintln(&statuses, reply.Status)
				reply.StatusCode = http.StatusUnauthorized
			}
			return nil
		},
	})
	pair, err := tls.X509KeyPair(s.CA.Issue(x509.ExtKeyUsageServerAuth, "127.0.0.1"))
	s.Must(err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	server.StartTLS()
	defer server.Close()
	address, err := url.Parse(server.URL)
	s.Must(err)

	err = s.cluster.tryToCreate("thief", s.specWith(n.fields(address)))
	if err == nil {
		s.t.Fatal("the webhook accepted a Machine whose login was refused")
	}
	if statuses.String() == "" {
		s.t.Fatalf("no login went from the tenant's server to the cloud: %v", err)
	}
	return strings.Contains("\n"+statuses.String(), "\n2")
}
