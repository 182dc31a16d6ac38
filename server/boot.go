package server

import (
	"cmp"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/limit/budget"
	"github.com/credbroker/credbroker/internal/limit/connlimit"
	"github.com/credbroker/credbroker/internal/monitor"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/pemfile"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

const (
	bootPath = "/boot"
	// lookupsAtOnce bounds what strangers can cause with made-up tickets. Each may read and open 1 MiB.
	lookupsAtOnce = 8
	// fetchesPerConnection is for HTTP/2. A machine makes one at a time.
	fetchesPerConnection = 8
)

// BootOptions configure the HTTPS endpoint that machines fetch their boot data from.
type BootOptions struct {
	// URL is how machines reach the listener. If it is empty, there is no endpoint.
	URL string
	// CertFile and KeyFile default to the API's.
	CertFile, KeyFile string
	// CAFile goes into Ignition's stubs. The default is the last certificate in CertFile.
	CAFile string
}

func newBoot(b *broker.Broker, memory *budget.Budget, opts Options) (*broker.BootEndpoint, *http.Server, error) {
	url, err := endpoint.Parse(opts.Boot.URL)
	if err != nil || !strings.HasPrefix(url.String(), "https://") {
		return nil, nil, fmt.Errorf("the boot endpoint's URL %w", cmp.Or(err, errNotHTTPS))
	}
	certFile := cmp.Or(opts.Boot.CertFile, opts.CertFile)
	keyFile := cmp.Or(opts.Boot.KeyFile, opts.KeyFile)
	current, err := certificate(opts, "boot endpoint", "credbroker_boot_tls", certFile, keyFile)
	if err != nil {
		return nil, nil, err
	}
	if err := current().Leaf.VerifyHostname(strings.Trim(url.Host(), "[]")); err != nil {
		opts.Logger.Warn(
			"machines will refuse the boot endpoint's certificate, unless something in front of it has another",
			"error", err,
		)
	}
	boot := &broker.BootEndpoint{URL: url.String() + bootPath, CA: func() ([]byte, error) {
		if opts.Boot.CAFile == "" {
			chain := current().Certificate
			return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: chain[len(chain)-1]}), nil
		}
		text, err := textfile.Read(opts.Boot.CAFile, textfile.KeyLimit)
		if err != nil {
			return nil, err
		}
		return pemfile.Certificates(text)
	}}
	if _, err := boot.CA(); err != nil {
		return nil, nil, fmt.Errorf("the boot endpoint's CA file: %w", err)
	}
	web := monitor.NewServer(bootHandler{b, url.Path(), memory, make(chan struct{}, lookupsAtOnce)})
	web.HTTP2 = &http.HTTP2Config{
		MaxConcurrentStreams:          fetchesPerConnection,
		MaxReadFrameSize:              16 << 10,
		MaxReceiveBufferPerConnection: window,
	}
	web.ErrorLog = log.New(io.Discard, "", 0) // Strangers could fill the log with failed handshakes.
	web.TLSConfig = baseTLSConfig(current)
	return boot, web, nil
}

var errNotHTTPS = errors.New("must begin with https://")

type bootHandler struct {
	broker  *broker.Broker
	prefix  string
	memory  *budget.Budget
	lookups chan struct{}
}

// ServeHTTP answers a transient failure with 503, since Ignition gives up at any 4xx.
func (h bootHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	ticket, ok := strings.CutPrefix(r.URL.Path+"/", h.prefix+bootPath+"/")
	if !ok {
		http.NotFound(w, r)
		return
	}
	ticket = strings.TrimSuffix(ticket, "/")
	if ticket == "" { // Ignition sends it in a header, since it logs the URL.
		ticket = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	}
	if r.Method != http.MethodGet { // A HEAD must not use the ticket up.
		w.Header().Set("Allow", http.MethodGet)
		http.Error(w, "only GET is allowed", http.StatusMethodNotAllowed)
		return
	}
	call := broker.NewCall("FetchBootData", r.RemoteAddr)
	claim := h.memory.Claim()
	defer claim.Release()
	data, err := h.fetch(r, call, claim, secret.New(ticket))
	if err != nil {
		failure, status := fault.From(err), http.StatusServiceUnavailable
		if failure.Reason.Denial() && failure.RetryAfter == 0 {
			status = http.StatusForbidden
		}
		http.Error(w, failure.Message+" (request id "+call.ID()+")", status)
		return
	}
	dismiss := connlimit.Admit(r)
	defer dismiss()
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	// A lost reply is what the retry window is for.
	_, _ = w.Write(data) //nolint:gosec // It is plain text, and says so.
}

// fetch sets the claim to what the reply takes. A made-up ticket holds it only during its lookup.
func (h bootHandler) fetch(
	r *http.Request, call *broker.Call, claim *budget.Claim, ticket secret.Value,
) ([]byte, error) {
	select {
	case h.lookups <- struct{}{}:
		defer func() { <-h.lookups }()
	case <-time.After(budgetTimeout):
		busy := fault.New(fault.RateLimited, "the boot endpoint is at its limit of %d lookups at once; try again",
			lookupsAtOnce)
		return nil, h.broker.Refuse(call, busy.Retry(time.Second))
	}
	// The claim comes first, since Fetch uses the ticket up.
	all := budget.Holder{Kind: "the boot endpoint"}
	own := budget.Holder{Kind: "the ticket", Name: bootstrap.Ticket{Value: ticket}.Hash()}
	holders := []budget.Holder{all, partOf(all, "the boot endpoint, with its replies,"), own}
	if err := claim.Set(r.Context(), 0, bootstrap.MaxData+2*connectionMemory, holders...); err != nil {
		return nil, h.broker.Refuse(call, err)
	}
	data, err := h.broker.Fetch(r.Context(), call, ticket)
	claim.Add(int64(len(data)) - bootstrap.MaxData)
	return data, err
}
