package relay

import (
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	maxHeaderSize = 64 << 10
	maxRequestID  = 200
)

const tokenHeaders = "Authorization X-Auth-Token X-Subject-Token X-Service-Token X-Storage-Token "

var (
	// hop has the headers that belong to one connection.
	hop = newNames("Connection Keep-Alive Proxy-* Te Trailer Transfer-Encoding Upgrade Http2-Settings Host " +
		"Content-Length Expect")
	// withheld has those that authenticate, that make a server read another
	// method, path or host than was checked, or that cut up or recode the reply.
	withheld = newNames(tokenHeaders + "Cookie Cookie2 X-Method X-Method-Override X-Http-Method X-Http-Method-Override " +
		"X-Original-* X-Rewrite-* X-Override-* X-Forwarded-* X-Real-* X-Envoy-* X-Host Forwarded Destination " +
		"Range *-Range Accept-Encoding Accept-Charset A-Im")
	// unreturned has those of a reply that are a credential, or describe bytes that we may change.
	unreturned = newNames(tokenHeaders + "Set-Cookie Set-Cookie2 Proxy-Authorization Alt-Svc Accept-Ranges " +
		"Content-Encoding Content-Md5 Content-Digest")
)

// CanCarry reports whether a header is fit to carry a credential.
func CanCarry(name string) bool {
	return httpguts.ValidHeaderFieldName(name) && !hop.has(http.CanonicalHeaderKey(name))
}

// check refuses a request that could not be sent as it was decided on.
func check(req Request, query string) error {
	size := 0
	for name, values := range req.Header {
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				return fault.New(fault.InvalidRequest,
					"a header has a line break or another character that HTTP does not allow")
			}
		}
	}
	switch {
	case size > maxHeaderSize:
		return fault.New(fault.InvalidRequest, "the headers are over the limit of %d KiB", maxHeaderSize>>10)
	case req.Length < -1:
		return usualLimits.badLength()
	}
	for _, parameter := range strings.FieldsFunc(query, func(r rune) bool { return r == '&' || r == ';' }) {
		name, _, _ := strings.Cut(parameter, "=")
		name, _ = url.QueryUnescape(name)
		if len(name) >= len("_method") && methodParameter.MatchString(name) {
			return fault.New(fault.InvalidRequest,
				"the query has _method, which some servers put in the place of the request's method")
		}
	}
	return nil
}

// requestHeader returns those of a caller's headers that may go to the cloud.
func requestHeader(from http.Header) http.Header {
	to := http.Header{"User-Agent": nil, "Accept-Encoding": {"identity"}}
	for name, values := range from {
		name = http.CanonicalHeaderKey(name)
		switch {
		case hop.has(name), withheld.has(name):
		case strings.ContainsAny(name, "_."): // Many servers read either as a dash.
		case strings.HasSuffix(name, "Idempotency-Key"):
			// Under its usual spelling, net/http would take it as leave to repeat the request.
			to[strings.ToLower(name)] = values
		default:
			to[name] = append(to[name], values...)
		}
	}
	return to
}

// requestIDHeaders are where clouds put their own id of a call. The last is also set by many proxies.
var requestIDHeaders = []string{
	"X-Amzn-Requestid", "X-Amz-Request-Id", "X-Openstack-Request-Id", "X-Compute-Request-Id", "X-Ms-Request-Id",
	"X-Correlation-Id", "X-Request-Id",
}

// requestID returns the cloud's id of a call, fit for the audit log.
func requestID(reply http.Header, m *mask.Matcher) string {
	for _, name := range requestIDHeaders {
		if ids := reply[name]; len(ids) > 0 && ids[0] != "" {
			masked, _ := m.Mask(ids[0])
			return printable.Clip(masked, maxRequestID)
		}
	}
	return ""
}

// replyHeader also reports whether it found a secret.
func replyHeader(from http.Header, m *mask.Matcher) (to http.Header, found bool) {
	to = make(http.Header, len(from))
	for name, values := range from {
		if m.In(name) {
			found = true
			continue
		}
		isReturned := name == "Content-Length" || !hop.has(name) && !unreturned.has(name)
		for _, value := range values {
			masked, inValue := m.Mask(value)
			found = found || inValue
			if isReturned {
				to[name] = append(to[name], masked)
			}
		}
	}
	return to, found
}
