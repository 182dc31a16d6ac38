// Package oauth stands between a cloud's own library and the network. It holds
// the library to the operator's hosts, and makes errors that cannot quote a root.
package oauth

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
)

// The store knows no longer life, and a shorter one is of no use.
const shortestLife, longestLife = time.Minute, provider.MaxLife

var (
	errElsewhere = errors.New(
		"the library was led to a host that the Credential does not name, and nothing was sent there")
	// code matches only words that the protocols define, since the rest of a reply may quote the request.
	code = regexp.MustCompile(`\b((AADSTS|MSIS)\d{4,8}|invalid_(client|grant|request|scope|resource)|` +
		`unauthorized_client|access_denied|` +
		`PERMISSION_DENIED|UNAUTHENTICATED|INVALID_ARGUMENT|NOT_FOUND|FAILED_PRECONDITION|RESOURCE_EXHAUSTED)\b`)
)

// An Exchange is the calls of one mint, which are made one after another.
type Exchange struct {
	// Cloud is for messages.
	Cloud   string
	Via     *http.Client
	Origins []string

	status int // of the last reply
	codes  []string
	err    error
}

// Client returns the client to give to the library.
func (x *Exchange) Client() *http.Client { return &http.Client{Transport: x} }

// RoundTrip implements http.RoundTripper.
func (x *Exchange) RoundTrip(req *http.Request) (*http.Response, error) {
	x.status, x.codes = 0, nil
	origin := req.URL.Scheme + "://" + req.URL.Host
	if clean, _ := endpoint.Parse(origin); !slices.Contains(x.Origins, origin) &&
		!slices.Contains(x.Origins, clean.String()) {
		x.err = errElsewhere
		return nil, x.err
	}
	reply, err := x.Via.Transport.RoundTrip(req)
	x.err = err
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	x.err = err
	if err != nil {
		return nil, err
	}
	x.status = reply.StatusCode
	if x.status >= http.StatusBadRequest {
		x.codes = slices.Compact(code.FindAllString(string(body), 3))
	}
	reply.Body = io.NopCloser(bytes.NewReader(body))
	return reply, nil
}

// Refused returns the error for a root or a reply that is of no use.
func (x *Exchange) Refused(format string, args ...any) error {
	return fault.New(fault.UpstreamRefused,
		"%s gave no token; an operator can see why with 'credctl probe'", x.Cloud).Because(format, args...)
}

// Failed explains a failure of the library by the last call, and never by the library's own text.
func (x *Exchange) Failed(hint string) error {
	unavailable := fault.New(fault.UpstreamUnavailable,
		"%s is unreachable, failing or throttling; try again", x.Cloud).Retry(time.Second)
	said := strings.TrimSpace(fmt.Sprintf("%s answered HTTP %d %s", x.Cloud, x.status, strings.Join(x.codes, " ")))
	switch {
	case errors.Is(x.err, errElsewhere), errors.Is(x.err, outbound.ErrRedirect):
		return x.Refused("%v", x.err)
	case x.err != nil:
		cause, _, _ := strings.Cut(x.err.Error(), `"`) // net/http quotes a reply that it cannot parse.
		return unavailable.Because("%s", cause)
	case outbound.Transient(x.status):
		return unavailable.Because("%s", said)
	case slices.Contains(x.codes, "invalid_client"), slices.Contains(x.codes, "invalid_grant"):
		return provider.LoginRefused(x.Refused("%s; %s", said, hint))
	case x.status == 0:
		return x.Refused("the root is not in a form that can be used; %s", hint)
	}
	return x.Refused("%s; %s", said, hint)
}

// Check refuses a token that is empty, or whose life cannot be right.
func (x *Exchange) Check(token string, expires time.Time) error {
	if life := time.Until(expires); token == "" || life < shortestLife || life > longestLife+time.Minute {
		return x.Refused("%s's reply has no token, or one that does not last from %v to %v; check the clock", x.Cloud,
			shortestLife, longestLife)
	}
	return nil
}
