package vsphere

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
)

// ownAction names a version that every supported vCenter speaks.
const ownAction = vimsoap.Vim + "/6.5"

var (
	unavailable = fault.New(fault.UpstreamUnavailable,
		"vCenter is unreachable, failing or throttling; try again").Retry(time.Second)
	refused = fault.New(fault.UpstreamRefused,
		"vCenter gave the broker no session; an operator can see why with 'credctl probe'")
	errWrongPassword = provider.LoginRefused(refused.Because(
		"vCenter refused the login; check the user, its domain and its password, and that it is not locked"))
)

// A reply is one whose body has been read: all of it, or of a relayed call's, the start.
type reply struct {
	*http.Response
	body []byte
}

// call makes a request of the broker's own.
func (m *minter) call(
	ctx context.Context, method, path string, body []byte, authorize func(*http.Request),
) (*reply, error) {
	request, err := http.NewRequestWithContext(ctx, method, m.vcenter.Origin()+path, bytes.NewReader(body))
	if err != nil {
		return nil, explainFailure(err)
	}
	authorize(request)
	response, err := m.client().Do(request)
	if err != nil {
		return nil, explainFailure(err)
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	if err != nil {
		return nil, explainFailure(err)
	}
	return &reply{response, body}, nil
}

// callSOAP takes a nil session for none.
func (m *minter) callSOAP(ctx context.Context, s *session, method string, arguments ...string) (*reply, error) {
	return m.call(ctx, http.MethodPost, "/sdk", vimsoap.Request(method, arguments...), func(r *http.Request) {
		r.Header.Set("Content-Type", vimsoap.ContentType)
		r.Header.Set("Soapaction", ownAction)
		if s != nil && !s.token.Empty() {
			s.addCookie(r)
		}
	})
}

func (m *minter) callREST(ctx context.Context, s *session, method, path string) (*reply, error) {
	return m.call(ctx, method, path, nil, func(r *http.Request) { r.Header.Set(vimsoap.RESTHeader, s.token.Reveal()) })
}

// A result has all that the broker reads of any method's return value.
type result struct {
	// Type and Reference are those of an object.
	Type      string `xml:"type,attr"`
	Reference string `xml:",chardata"`

	SessionManager    string `xml:"sessionManager"`
	PropertyCollector string `xml:"propertyCollector"`
	Key               string `xml:"key"`
	UserName          string `xml:"userName"`
}

// result is zero unless the method has succeeded.
func (r *reply) result() result {
	var envelope struct {
		Body struct {
			Response struct {
				Value result `xml:"returnval"`
			} `xml:",any"`
		}
	}
	if r.StatusCode != http.StatusOK || xml.Unmarshal(r.body, &envelope) != nil {
		return result{}
	}
	return envelope.Body.Response.Value
}

// faultKind finds the kind of a fault. In a message, the < would be escaped.
var faultKind = regexp.MustCompile(`<detail[^<>]*>\s*<[^<>]*:type="(?:\w+:)?(\w+)"`)

func (r *reply) hasFault(kinds ...string) bool {
	found := faultKind.FindSubmatch(r.body)
	return r.StatusCode == http.StatusInternalServerError && found != nil && slices.Contains(kinds, string(found[1]))
}

func (r *reply) isUnauthenticated() bool {
	return r.StatusCode == http.StatusUnauthorized || r.hasFault("NotAuthenticated")
}

// explain is for a reply that is not as expected. It takes no text from it, since that could quote the root.
func (r *reply) explain(what string) error {
	if outbound.Transient(r.StatusCode) {
		return unavailable.Because("vCenter answered %s with HTTP %d", what, r.StatusCode)
	}
	return refused.Because("the server answered %s with HTTP %d, and not as a vCenter would; check spec.endpoints",
		what, r.StatusCode)
}

func explainFailure(err error) error {
	if errors.Is(err, outbound.ErrRedirect) {
		return refused.Because("%v; set spec.endpoints to the vCenter's own name", outbound.ErrRedirect)
	}
	return unavailable.Because("a call to vCenter failed: %s", noReply.Why(err))
}

var noReply = provider.NoReply{
	IfUntrusted: "put vCenter's CA in spec.caBundle",
	IfSlow:      "it did not answer in time; if it is only slow, raise --cloud-timeout",
	Otherwise:   "the reply broke off",
}
