package google

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/googlename"
	"github.com/credbroker/credbroker/internal/fault"
)

const placeholderName = "credbroker-abcdefghijklmnop"

func unsignedJWT(keyID, account string) string {
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	return encode(`{"alg":"RS256","kid":"`+keyID+`"}`) + "." +
		encode(`{"iss":"`+account+`@a.iam.gserviceaccount.com","exp":1}`) + ".AAAA"
}

type request struct{ target, bearer, body string }

func (c request) build() *http.Request {
	r := httptest.NewRequest(http.MethodPost, c.target, strings.NewReader(c.body))
	r.Header.Set("Authorization", "Bearer "+c.bearer)
	return r
}

func TestARequestWithNoPlaceholderIsLeftAsItWas(t *testing.T) {
	own := unsignedJWT("1", "own")
	for _, c := range []request{
		{"/token", "", "grant_type=" + assertionGrant + "&assertion=" + own},
		{"/token", "", strings.Repeat("a", 2*protocol.MaxBody)},
		{"/compute/v1/projects/a", own, "{}"},
		{"/compute/v1/projects/a?filter=" + placeholderName, "ya29.eyJ-opaque", ""},
	} {
		r := c.build()
		_, taken := new(server).Intercept(r, protocol.Host{})
		if body, err := io.ReadAll(r.Body); taken || err != nil || string(body) != c.body {
			t.Errorf("%s: taken is %v, and %d bytes are left, %v", c.target, taken, len(body), err)
		}
	}
}

func TestAPartOfAPlaceholderIsRefused(t *testing.T) {
	whole, keyOnly := unsignedJWT("1", placeholderName), unsignedJWT(googlename.PlaceholderKeyIDPrefix+"00", "own")
	const grant = "grant_type=" + assertionGrant + "&assertion="
	for _, c := range []request{
		{"/token", "", grant + keyOnly},
		{"/token", "", grant + whole[:len(whole)-12]},
		{"/token", "", grant + whole + "&assertion=other"},
		{"/token", "", grant + whole + "&padding=" + strings.Repeat("a", protocol.MaxBody)},
		{"/oauth2/v4/token", "", `{"assertion": "` + whole + `"}`},
		{"/revoke", "", "token=" + whole},
		{"/tokeninfo?access_token=" + whole, "", ""},
		{"/compute/v1/projects/a?a=Bearer%20" + whole, whole, ""},
		{"/compute/v1/projects/a", keyOnly, ""},
	} {
		r := c.build()
		handler, taken := new(server).Intercept(r, protocol.Host{})
		if !taken {
			t.Errorf("%.200v would go to Google", c)
		} else if err := handler.Serve(httptest.NewRecorder(), r); refusal.From(err) != errPartOfPlaceholder {
			t.Errorf("%.200v: %v", c, err)
		}
	}
}

func TestOnlyAPassingCauseInvitesARetry(t *testing.T) {
	for refused, want := range map[refusal.Error]int{
		refusal.New(http.StatusServiceUnavailable, fault.SourceUnavailable, ""): http.StatusForbidden,
		refusal.New(http.StatusBadGateway, fault.RelayFailed, ""):               http.StatusServiceUnavailable,
		refusal.RateLimited(""): http.StatusServiceUnavailable,
		refusal.New(http.StatusNotFound, fault.InvalidRequest, ""): http.StatusBadRequest,
	} {
		reply := httptest.NewRecorder()
		writeAPIError(reply, request{target: "/"}.build(), refused)
		if reply.Code != want {
			t.Errorf("%s has the status %d, want %d", refused.Reason, reply.Code, want)
		}
	}
}

func TestARepeatedRefusalHasTheSameText(t *testing.T) {
	write := func() *httptest.ResponseRecorder {
		reply := httptest.NewRecorder()
		writeAPIError(reply, request{target: "/"}.build(), errPartOfPlaceholder.ForController())
		writeLoginError(reply, errPartOfPlaceholder.ForController())
		return reply
	}
	first, second := write(), write()
	if first.Body.String() != second.Body.String() || first.Header().Get("X-Request-Id") == "" {
		t.Errorf("got %v %s, and then %s", first.Header(), first.Body, second.Body)
	}
}
