package server

import (
	"io"
	"log"
	"net"
	"net/http"

	"github.com/credbroker/credbroker/internal/kube/inject/webhook"
	"github.com/credbroker/credbroker/internal/monitor"
)

// ServeWebhook has Serve answer API servers on a listener too, with the API's certificate. Call it before Serve.
func (s *Server) ServeWebhook(listener net.Listener, admitter *webhook.Admitter) {
	s.webhookListener = listener
	s.webhook = monitor.NewServer(webhook.New(admitter, s.chain.memory.callers, s.metrics))
	s.webhook.MaxHeaderBytes = 8 << 10
	// With one request at a time, a connection's weight covers what it has sent.
	s.webhook.Protocols = new(http.Protocols)
	s.webhook.Protocols.SetHTTP1(true)
	s.webhook.ErrorLog = log.New(io.Discard, "", 0) // Strangers could fill the log with failed handshakes.
	s.webhook.TLSConfig = s.webhookTLS
}
