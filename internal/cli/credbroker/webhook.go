package credbroker

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/spf13/pflag"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/kube/inject"
	"github.com/credbroker/credbroker/internal/kube/inject/webhook"
	"github.com/credbroker/credbroker/internal/text/pemfile"
	"github.com/credbroker/credbroker/server"
)

// webhookSettings are the flags of the injecting webhook.
type webhookSettings struct {
	inject.Settings
	listen, caFile, tenantBroker string
}

func (w *webhookSettings) addFlags(f *pflag.FlagSet) {
	f.StringVar(&w.listen, "webhook-listen", "",
		"the `ADDR` of the webhook that adds the agent to pods, over HTTPS (default: off)")
	w.Platforms = inject.Platforms
	w.AddFlags(f, "webhook-")
	f.Lookup("webhook-broker").Usage += " (default: the first name in --tls-cert, at the port of --listen)"
	f.StringVar(&w.tenantBroker, "webhook-tenant-broker", "",
		"the `HOST:PORT` at which an agent in a tenant's cluster reaches the broker (default: off)")
	f.StringVar(&w.caFile, "webhook-ca-file", "",
		"the `FILE` with the CAs that the injected agent is to trust (default: the last certificate in --tls-cert)")
}

// serveWebhook checks the webhook's flags, and gives its listener to the server.
func (s *settings) serveWebhook(ctx context.Context, srv *server.Server, api net.Addr) (net.Addr, error) {
	admitter, err := s.newAdmitter(api)
	if err != nil {
		return nil, cli.Exit{Status: cli.Invalid, Err: err}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.webhook.listen)
	if err != nil {
		return nil, fmt.Errorf("--webhook-listen: %w", err)
	}
	srv.ServeWebhook(listener, admitter)
	return listener.Addr(), nil
}

func (s *settings) newAdmitter(api net.Addr) (*webhook.Admitter, error) {
	w := s.webhook
	pair, err := pemfile.NewPair(s.server.CertFile, s.server.KeyFile)
	if err != nil {
		return nil, err
	}
	if w.Broker == "" {
		w.Broker = addressIn(pair, api)
	}
	if w.tenantBroker != "" && !inject.IsAddress(w.tenantBroker) {
		return nil, errors.New("--webhook-tenant-broker must be HOST:PORT, such as broker.platform.example:8443")
	}
	injector, err := w.Injector()
	if err != nil {
		return nil, err
	}
	readCA := func() (string, error) {
		if w.caFile != "" {
			return inject.ReadCA(w.caFile)
		}
		current, _ := pair.Get() // In mid-rotation, this is the last good one.
		last := current.Certificate[len(current.Certificate)-1]
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: last})), nil
	}
	if _, err := readCA(); err != nil {
		return nil, fmt.Errorf("--webhook-ca-file: %w", err)
	}
	if injector.Image == "" {
		s.server.Logger.Warn("with no --webhook-image, the webhook refuses each pod that needs an agent")
	}
	var broken atomic.Bool
	currentCA := func() (string, error) {
		ca, err := readCA()
		if was := broken.Swap(err != nil); err != nil && !was {
			s.server.Logger.Error("the webhook refuses pods until --webhook-ca-file can be read", "error", err)
		}
		return ca, err
	}
	return webhook.NewAdmitter(*injector, currentCA, w.tenantBroker), nil
}

// addressIn returns the first name or address in a certificate, with the API's port. It is "" if there is none.
func addressIn(pair *pemfile.Pair, api net.Addr) string {
	current, _ := pair.Get() // NewPair has read a good one.
	_, port, _ := net.SplitHostPort(api.String())
	switch leaf := current.Leaf; {
	case len(leaf.DNSNames) > 0:
		return net.JoinHostPort(leaf.DNSNames[0], port)
	case len(leaf.IPAddresses) > 0:
		return net.JoinHostPort(leaf.IPAddresses[0].String(), port)
	}
	return ""
}
