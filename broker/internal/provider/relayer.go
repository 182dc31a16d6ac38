package provider

import (
	"mime"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/internal/placeholder"
)

// A Relayer has sessions that the broker can use for a caller that never sees them.
// For each request the relay calls Inspect, writes the audit line, and calls Authorize and then Observe.
type Relayer interface {
	// Transport makes the calls. It trusts the Credential's CAs.
	Transport() http.RoundTripper
	// Inspect names the operation of a request that the operator's rules allow. A *fault.Error refuses it,
	// and may come with the operation's name.
	Inspect(*Call) (Operation, error)
	// Authorize makes the outgoing request acceptable to the cloud: it sets a header, signs, or
	// adds cookies. It must set the call's Mask, and must leave the request's host alone.
	Authorize(call *Call, out *http.Request) error
	// Observe sees the head of the reply before it is filtered and masked. It reports whether the
	// cloud seems to have rejected the session, so that the broker mints another.
	Observe(call *Call, status int, header http.Header) (rejected bool)
}

// MaxBody caps a BodyLimit. The server sets 168 KiB of its memory budget aside for
// a relayed call, and that must also cover the connection and the reply.
const MaxBody = 64 << 10

// A BodyReader is a Relayer that needs the body of a request, to name its operation or to sign it.
type BodyReader interface {
	// BodyLimit returns how many bytes the call's body may have. A longer body is refused.
	// Zero lets the body stream past unread, as an upload must.
	BodyLimit(*Call) int
}

// A Call is one relayed request.
type Call struct {
	// Grant has the method and the URL.
	Grant   authz.Grant
	Session *Session
	// Header has those of the caller's headers that will be sent. The caller's own credentials are not among them.
	Header http.Header
	// Received has all of the caller's headers, its credentials too. It is only for reading.
	Received http.Header
	// Body is the whole body if a BodyReader asked for it, and otherwise nil. Inspect may replace it, and must
	// not change its bytes.
	Body []byte
	// Placeholder is the one that the request has proved. It is zero if the caller named the Credential.
	Placeholder placeholder.Placeholder
	// State is for what Inspect has found and Authorize needs.
	State any
	// Mask finds the secrets that the reply must not show. The request is not sent without
	// one. If the reply brings a new secret, such as a cookie, Observe must replace it.
	Mask *mask.Matcher
	// ExpectsEcho says that an ordinary reply holds something that is masked, so that this raises no alarm.
	ExpectsEcho bool
	// Transport, if Authorize sets it, carries this one request. It is for a protocol in which the provider must read
	// a reply's body, or make calls of its own.
	Transport http.RoundTripper
}

// IsPlainJSON reports whether a server will read a body as the broker does: as JSON in UTF-8, and not as a form.
func IsPlainJSON(header http.Header) bool {
	mediaType, parameters, err := mime.ParseMediaType(strings.Join(header.Values("Content-Type"), ","))
	if strings.EqualFold(parameters["charset"], "utf-8") {
		delete(parameters, "charset")
	}
	return err == nil && mediaType == "application/json" && len(parameters) == 0 &&
		len(header.Values("Content-Encoding")) == 0
}

// An Operation is what a relayed request asks of the cloud.
type Operation struct {
	// Name goes into the audit line, and is what a caller's profile must list. Package profiles has its forms.
	// A call with no name is refused under a profile.
	Name string
	// Answer, unless nil, is what the broker replies with, with status 200. The cloud is then not called.
	Answer []byte
	// AnswerType is the Answer's media type, if that is not JSON.
	AnswerType string
	// Long gives the call the longer limits of an upload or a long poll.
	Long bool
}

// HeaderAuth gives a Relayer that embeds it the Authorize for a session that is one fixed header.
type HeaderAuth struct{}

// Authorize sets the session's Header.
func (HeaderAuth) Authorize(call *Call, out *http.Request) error {
	header := call.Session.Header
	out.Header.Set(header.Name, header.Value.Reveal())
	call.Mask = MatcherOf(header)
	return nil
}
