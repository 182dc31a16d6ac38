// Package kubevirt is the provider for the Kubernetes API of a KubeVirt cluster. Its session is
// the login in a kubeconfig, which the broker relays with and never hands out.
package kubevirt

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/kubeconfig"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/store"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

var (
	kubeconfigField = root.Field{Name: "KUBECONFIG"}
	fields          = root.Declared("kubevirt", kubeconfigField)
)

type cloud struct{ clients *outbound.Clients }

// New returns the provider.
func New(dial outbound.DialFunc) provider.Provider { return cloud{outbound.NewClients(dial)} }

// Remedy has nothing to say: no copy of a session exists.
func (cloud) Remedy([]store.Lease) provider.Remedy { return provider.Remedy{} }

type minter struct {
	cloud
	doc *config.Credential
	// server is the one endpoint.
	server endpoint.URL
}

var _ interface {
	provider.Relayer
	provider.BodyReader
	provider.Checker
	provider.Prober
	provider.PlaceholderOwner
} = (*minter)(nil)

func (c cloud) Prepare(doc *config.Credential, report *config.Report) provider.Minter {
	m := &minter{cloud: c, doc: doc}
	if len(doc.Endpoints) > 0 {
		m.server = doc.Endpoints[0]
	}
	if len(doc.Endpoints) > 1 || len(doc.Endpoints) == 1 && !strings.HasPrefix(m.server.String(), "https://") {
		report.Errorf(doc.Origin, "spec.endpoints", "must have one https URL for kubevirt: the server in the kubeconfig")
	}
	provider.CheckOnlyRelayed(doc, report, "kubevirt", "a kubeconfig")
	checkRules(doc, report)
	return m
}

func (*minter) Fields() []root.Field { return fields }

func (m *minter) Check(r root.Root) error {
	_, err := m.loginOf(r)
	return err
}

// A login is what a kubeconfig logs in with. It has been checked against the document.
type login struct {
	kubeconfig.Login
	// certificates has the client's, if there is one.
	certificates []tls.Certificate
}

func (m *minter) loginOf(r root.Root) (login, error) {
	found, err := kubeconfig.Read(r.Decoded(kubeconfigField))
	l := login{Login: found}
	if err == nil {
		err = m.checkLogin(found)
	}
	if err != nil {
		return login{}, fmt.Errorf("the kubeconfig %w", err)
	}
	if l.Certificate == "" && l.Key.Empty() {
		return l, nil
	}
	pair, err := tls.X509KeyPair([]byte(l.Certificate), []byte(l.Key.Reveal()))
	if err != nil {
		return login{}, errors.New("the kubeconfig's client-certificate-data and client-key-data are not a pair in PEM")
	}
	l.certificates = []tls.Certificate{pair}
	return l, nil
}

func (m *minter) checkLogin(l kubeconfig.Login) error {
	server, err := endpoint.Parse(l.Server)
	switch {
	case err != nil || server != m.server:
		return errors.New("has a server that is not spec.endpoints; an address in a root must agree with the document")
	case l.ServerName != "" && !strings.EqualFold(l.ServerName, m.server.Host()):
		return errors.New("has a tls-server-name that is not the server's host; put that name in server and spec.endpoints")
	case l.CA != "" && pemfile.DER([]byte(l.CA)) == nil:
		return errors.New("has certificate-authority-data with no certificate in PEM")
	case !httpguts.ValidHeaderFieldValue(l.Token.Reveal()):
		return errors.New("has a token with a line break or an invisible character; write it on one line")
	}
	return nil
}

func (m *minter) Mint(_ context.Context, grant authz.Grant, r root.Root) (*provider.Session, error) {
	if err := provider.CheckGrant(grant, m.doc); err != nil {
		return nil, err
	}
	l, err := m.loginOf(r)
	if err != nil {
		return nil, fault.New(fault.SourceUnavailable, "the root cannot be used").Because("%v", err)
	}
	trusted := cmp.Or(m.doc.Spec.CABundle, l.CA)
	session := &provider.Session{
		Expires:   time.Now().Add(m.doc.TTL),
		Transport: m.clients.Presenting(l.certificates, trusted),
	}
	if !l.Token.Empty() {
		session.Header = &provider.Header{
			Name: "Authorization", Value: secret.New("Bearer " + l.Token.Reveal()), Secrets: []secret.Value{l.Token},
		}
	}
	if l.IsInsecure && trusted == "" {
		session.Warning = "insecure-skip-tls-verify has no effect; if the cluster's CA is private, put it in spec.caBundle"
	}
	return session, nil
}

// Transport is not used, since each session has its own.
func (m *minter) Transport() http.RoundTripper { return m.clients.Relay(m.doc.Spec.CABundle)() }

// ProbeURL returns a path that every user who has logged in may read, and nobody else.
func (m *minter) ProbeURL() string { return m.server.String() + "/api" }

func (*minter) ProbeMethod() string { return http.MethodGet }

func (m *minter) Probe(ctx context.Context, s *provider.Session) error {
	return provider.GetProbe{
		URL:            m.ProbeURL(),
		IfUnauthorized: "check that the kubeconfig's token or certificate has not expired",
		IfRedirected:   "name the API server itself",
		IfRefused:      "check that the API server knows the kubeconfig's user",
	}.Send(ctx, s.Transport, s.Header)
}
