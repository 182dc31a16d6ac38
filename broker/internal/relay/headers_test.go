package relay

import (
	"net/http"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/broker/internal/mask"
)

func TestWhichHeadersPass(t *testing.T) {
	const (
		neither = "Connection Keep-Alive Proxy-Authorization Proxy-Connection Te Trailer Transfer-Encoding Upgrade " +
			"Http2-Settings Host Expect Authorization X-Auth-Token X-Subject-Token X-Service-Token X-Storage-Token"
		onlyInReplies = "Content-Length Cookie Cookie2 X-Method X-Method-Override X-Http-Method X-Http-Method-Override " +
			"X-Original-Url X-Rewrite-Url X-Override-Url X-Forwarded-Host X-Real-Ip X-Envoy-Original-Path X-Host " +
			"Forwarded Destination Range If-Range X-Ms-Range Accept-Charset A-Im X_auth_token X.auth.token"
		onlyInRequests = "Set-Cookie Set-Cookie2 Alt-Svc Accept-Ranges Content-Encoding Content-Md5 Content-Digest"
		both           = "Accept Content-Type Etag Orange Tea X-Proxy-Id X-Amz-Target"
	)
	for list, want := range map[string][2]bool{
		neither: {false, false}, onlyInReplies: {false, true}, onlyInRequests: {true, false}, both: {true, true},
	} {
		for _, name := range strings.Fields(list) {
			sent := requestHeader(http.Header{strings.ToLower(name): {"x"}})
			returned, _ := replyHeader(http.Header{name: {"x"}}, mask.New())
			if got := [2]bool{sent[name] != nil, returned[name] != nil}; got != want {
				t.Errorf("%s is sent and returned: %v, want %v", name, got, want)
			}
		}
	}
}
