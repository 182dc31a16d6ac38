package broker_test

import (
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A relayRig has an API that records what reaches it.
type relayRig struct {
	*Rig
	t         *testing.T
	transport http.RoundTripper

	mu       sync.Mutex
	answer   http.HandlerFunc
	requests []*http.Request
	bodies   []string
}

func withRelay(t *testing.T, test func(*testing.T, *relayRig), oldNew ...string) {
	t.Helper()
	bubble(t, func(t *testing.T, r *Rig) {
		api := &relayRig{Rig: r, t: t, answer: func(http.ResponseWriter, *http.Request) {}}
		r.ServeAPI("acme", api)
		r.Configure(Credential("acme") + r.APICredential("acme", oldNew...))
		api.transport = r.Start().Client(Target, Subject("acme")).Relay("acme-api")
		test(t, api)
		if text := r.Audit.String() + r.Log.String() + r.Metrics(); strings.Contains(text, "marker") {
			t.Errorf("the token is in:\n%s", text)
		}
	})
}

func (a *relayRig) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{}) // The limits under test are the broker's.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	a.mu.Lock()
	a.requests, a.bodies = append(a.requests, r), append(a.bodies, string(body))
	answer := a.answer
	a.mu.Unlock()
	answer(w, r)
}

func (a *relayRig) answers(answer http.HandlerFunc) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.answer = answer
}

func (a *relayRig) seen() []*http.Request {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.requests)
}

// do returns the whole reply as text. The header is given as names and values in turn.
func (a *relayRig) do(method, url string, body io.Reader, header ...string) (string, error) {
	req, err := http.NewRequestWithContext(a.t.Context(), method, url, body)
	a.Must(err)
	for pair := range slices.Chunk(header, 2) {
		req.Header[pair[0]] = pair[1:]
	}
	reply, err := a.transport.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	return fmt.Sprint(reply.Status, reply.Header, string(text)), err
}

func (a *relayRig) ok(method, url string, body io.Reader, header ...string) string {
	a.t.Helper()
	text, err := a.do(method, url, body, header...)
	a.Must(err)
	return text
}

func (a *relayRig) fails(want fault.Reason, method, url string, body io.Reader, header ...string) string {
	a.t.Helper()
	text, err := a.do(method, url, body, header...)
	if failure, ok := errors.AsType[*client.Error](err); !ok || failure.Reason != string(want) {
		a.t.Fatalf("%s %s: got %.200q, %v; want %s", method, url, text, err, want)
	}
	return text + err.Error()
}

func TestRelaySetsOnlyTheAuthenticationHeader(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		const body = `{"name": "placeholder", "user_data": "placeholder"}`
		a.ok("POST", API+"/servers?name=placeholder", strings.NewReader(body), "Authorization", "Bearer placeholder", "X-Note", "placeholder",
			"X-Http-Method-Override", "DELETE", "X_HTTP_METHOD_OVERRIDE", "DELETE", "X-Original-Url", "/v1/tokens", "X-Forwarded-Host", "tenant.test",
			"Cookie", "a=b", "range", "bytes=0-3", "Accept-Encoding", "br", "Upgrade", "websocket")
		got := a.seen()[0]
		want := http.Header{
			"Authorization": {"Bearer " + APIToken("acme")}, "X-Note": {"placeholder"}, "Accept-Encoding": {"identity"}, "Content-Length": {fmt.Sprint(len(body))},
		}
		if fmt.Sprint(got.Header) != fmt.Sprint(want) || got.RequestURI != "/v1/servers?name=placeholder" || a.bodies[0] != body {
			t.Errorf("the API got %s %v %s", got.RequestURI, got.Header, a.bodies[0])
		}
		if line := a.AuditLines()[0]; line.Action != "Relay" || line.Method != http.MethodPost || line.Endpoint != API+"/servers" || line.LeaseID == "" {
			t.Errorf("audited as %+v", line)
		}
	})
}

func TestRelayKindsOfToken(t *testing.T) {
	basic := func(pair string) string {
		return "Authorization: [Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) + "]"
	}
	for _, c := range []struct{ spec, user, password, token, want string }{
		{"auth: header, header: x-auth-token", "", "", "t0ken-marker", "X-Auth-Token: [t0ken-marker]"},
		{"auth: header, header: Authorization, scheme: Token", "", "", "t0ken-marker", "Authorization: [Token t0ken-marker]"},
		{"auth: basic", "me", "a marker:b", "", basic("me:a marker:b")},
		{"auth: basic", "", "", "me:marker", basic("me:marker")},
		{"auth: basic", "", "", "key-marker", basic("key-marker:")},
		{"auth: basic", "", "", "key-marker:x", basic("key-marker:x")},
		{"auth: basic", "key-marker", "x", "", basic("key-marker:x")},
		{"auth: basic", "", "", "a-longer-key-marker:api_token", basic("a-longer-key-marker:api_token")},
	} {
		withRelay(t, func(t *testing.T, a *relayRig) {
			a.Setenv("MACHINE_ACME_API_USERNAME", c.user)
			a.Setenv("MACHINE_ACME_API_PASSWORD", c.password)
			a.Setenv("MACHINE_ACME_API_TOKEN", c.token)
			time.Sleep(time.Second)
			a.answers(func(w http.ResponseWriter, r *http.Request) {
				name, _, _ := strings.Cut(c.want, ":")
				if got := fmt.Sprint(name, ": ", r.Header[name]); got != c.want {
					t.Errorf("got %s, want %s", got, c.want)
				}
				user, password, _ := r.BasicAuth()
				_, _ = fmt.Fprint(w, r.Header, user, password, " linux")
			})
			if text := a.ok("GET", API+"/servers", nil); !strings.Contains(text, "linux") || strings.Contains(text, "marker") ||
				strings.Contains(text, strings.Fields(c.want)[len(strings.Fields(c.want))-1]) {
				t.Errorf("%s: %s", c.spec, text)
			}
		}, "auth: bearer", c.spec)
	}
}

func TestRelayRefusals(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		for request, want := range map[string]fault.Reason{
			"GET " + API + "/tokens":                        fault.RequestNotAllowed,
			"GET " + API + "/%74okens":                      fault.RequestNotAllowed,
			"GET " + API + "/servers/1/password":            fault.RequestNotAllowed,
			"GET " + API + "/Servers":                       fault.RequestNotAllowed,
			"DELETE " + API + "/servers/1":                  fault.RequestNotAllowed,
			"GET " + API + "/servers/1%2Fpassword":          fault.InvalidRequest,
			"GET " + API + "/servers/%2e%2e%2ftokens":       fault.InvalidRequest,
			"GET " + API + "/servers/..":                    fault.InvalidRequest,
			"GET " + API + "/servers/..;":                   fault.InvalidRequest,
			"POST " + API + "/servers/1?%5Fmethod=DELETE":   fault.InvalidRequest,
			"POST " + API + "/servers/1?a;.METHOD=DELETE":   fault.InvalidRequest,
			"TRACE " + API + "/servers":                     fault.InvalidRequest,
			"GET https://api.cloud.test/v10/servers":        fault.EndpointNotPaired,
			"GET https://tenant.test/v1/servers":            fault.EndpointNotPaired,
			"GET https://api.cloud.test:8443/v1/servers?x=": fault.EndpointNotPaired,
		} {
			method, url, _ := strings.Cut(request, " ")
			if a.fails(want, method, url, nil); a.LastDecision().Reason != string(want) {
				t.Errorf("%s was audited as %+v", request, a.LastDecision())
			}
			if reply, err := a.As(Operator).Explain(t.Context(), &pb.ExplainRequest{
				Ref: Ref("acme-api"), Endpoint: url, Method: method, Issuer: "platform", Subject: Subject("acme"),
			}); want != fault.InvalidRequest && reply.GetReason() != string(want) {
				t.Errorf("%s is explained as %v, %v", request, reply, err)
			}
		}
		a.fails(fault.InvalidRequest, "GET", API+"/servers", nil, "X-Note", "a\r\nX-Http-Method: DELETE")
		if _, err := a.As(Subject("acme")).Try("acme-api", API); Reason(err) != fault.RelayOnly {
			t.Errorf("Issue: %v", err)
		}
		watch, err := a.As(Subject("acme")).Watch(t.Context(), &pb.WatchRequest{Ref: Ref("acme-api"), Endpoint: API})
		a.Must(err)
		if _, err := watch.Recv(); Reason(err) != fault.RelayOnly {
			t.Errorf("Watch: %v", err)
		}
		a.transport = a.Client(Target, Subject("acme")).Relay("acme")
		a.fails(fault.RequestNotAllowed, "GET", Endpoint+"/?Action=GetPasswordData&Version=2016-11-15", nil)
		a.transport = a.Client(Target, Subject("globex")).Relay("acme-api")
		a.fails(fault.NotAllowed, "GET", API+"/servers", nil)
		if len(a.seen()) > 0 {
			t.Errorf("the API got %s", a.seen()[0].URL)
		}
	})
}

func TestRelayReturnsARedirect(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		a.answers(http.RedirectHandler("https://tenant.test/", http.StatusTemporaryRedirect).ServeHTTP)
		Contains(t, a.ok("POST", API+"/servers", strings.NewReader("{}")), "307 ", "Location:[https://tenant.test/]")
		if slices.Contains(a.Net.Dialled(), "tenant.test:443") {
			t.Error("the redirect was followed")
		}
	})
}

func TestRelayMasksAnEcho(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		token := APIToken("acme")
		quoted, _ := json.Marshal(token)
		echo := strings.Repeat(".", 64<<10-9) + strings.Join([]string{token, string(quoted), url.QueryEscape(token)}, " ")
		for name, answer := range map[string]http.HandlerFunc{
			"in the body and the header": func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("X-Echo", token)
				w.Header().Set("Set-Cookie", "session=marker")
				w.Header().Set("Trailer", "X-Late")
				_, _ = io.WriteString(w, echo)
				w.Header().Set("X-Late", token)
			},
			"in a range": func(w http.ResponseWriter, r *http.Request) {
				http.ServeContent(w, r, "", time.Time{}, strings.NewReader(token))
			},
			"compressed": func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Encoding", "gzip")
				packed := gzip.NewWriter(w)
				_, _ = io.WriteString(packed, echo)
				_ = packed.Close()
			},
		} {
			a.answers(answer)
			text := a.ok("GET", API+"/servers", nil, "Range", "bytes=0-20", "Accept-Encoding", "gzip")
			if strings.Contains(text, "marker") || !strings.Contains(text, strings.Repeat("*", len(token))) || !strings.Contains(a.LastAudit().Detail, "masked") {
				t.Errorf("%s: %s", name, strings.ReplaceAll(text, "..", ""))
			}
		}
		for _, header := range [][2]string{{"Content-Encoding", "br"}, {"Content-Range", "bytes 0-20/99"}, {"Content-Type", "text/plain; charset=utf-16"}} {
			a.answers(func(w http.ResponseWriter, _ *http.Request) {
				if w.Header().Set(header[0], header[1]); header[0] == "Content-Range" {
					w.WriteHeader(http.StatusPartialContent)
				}
				_, _ = io.WriteString(w, token[:21])
			})
			Contains(t, a.fails(fault.RelayFailed, "GET", API+"/servers", nil), "could not be masked")
		}
		a.answers(func(w http.ResponseWriter, _ *http.Request) { // net/http quotes a malformed reply in its error.
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, token+"\r\n\r\n")
			_ = conn.Close()
		})
		Contains(t, a.fails(fault.RelayFailed, "GET", API+"/servers", nil), "broke off")
		Contains(t, a.Metrics(), `credbroker_relayed_requests_total{provider="http",result="echoed"} 3`)
	})
}

func TestRelayNeverRepeats(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		a.ok("GET", API+"/servers", nil) // net/http repeats only on a connection that it has used.
		a.answers(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		_, err := a.do("POST", API+"/servers", nil, "Idempotency-Key", "1")
		if seen := a.seen(); err == nil || errors.Is(err, client.ErrTemporary) || len(seen) != 2 || seen[1].Header.Get("Idempotency-Key") != "1" {
			t.Errorf("%d requests, and %v", len(seen), err)
		}
		a.Must(a.Net.Listen("api.cloud.test:443").Close())
		if _, err := a.do("POST", API+"/servers", nil); !errors.Is(err, client.ErrTemporary) {
			t.Errorf("with nothing sent: %v", err)
		}
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestRelayLimits(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		Contains(t, a.fails(fault.RelayFailed, "POST", API+"/servers", zeros{}), "limit of 32 MiB")
		Contains(t, a.fails(fault.InvalidRequest, "POST", API+"/servers", strings.NewReader(strings.Repeat("x", 32<<20+1))), "limit of 32 MiB")
		if _, err := a.do("POST", API+"/servers", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))); err == nil {
			t.Error("half a body was sent as a whole one")
		}
		if len(a.seen()) > 0 {
			t.Error("the API got a body that was cut")
		}
		a.answers(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", fmt.Sprint(1<<30+1)) })
		Contains(t, a.fails(fault.RelayFailed, "GET", API+"/servers", nil), "limit of 1 GiB")
		a.answers(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		Contains(t, a.fails(fault.RelayFailed, "GET", API+"/servers", nil), "limit of 2m")
	})
}

func TestRelayStopsForASuspendedTenant(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		operator, acme := a.As(Operator), &pb.Selector{Tenant: "acme"}
		a.answers(func(w http.ResponseWriter, _ *http.Request) {
			reply, err := operator.Suspend(t.Context(), &pb.SuspendRequest{Selector: acme})
			if roles := reply.GetRevocation().GetRoles(); len(roles) != 1 || roles[0].GetState() != pb.RoleOutcome_STATE_DENIED {
				t.Errorf("%v, %v", reply, err)
			}
			_, _ = io.WriteString(w, "the rest")
		})
		if text := a.fails(fault.RelayFailed, "GET", API+"/servers", nil); strings.Contains(text, "the rest") {
			t.Error(text)
		}
		a.answers(func(http.ResponseWriter, *http.Request) {})
		a.fails(fault.Suspended, "GET", API+"/servers", nil)
		_, err := operator.Resume(t.Context(), &pb.ResumeRequest{Selector: acme})
		a.Must(err)
		if a.ok("GET", API+"/servers", nil); len(a.seen()) != 2 {
			t.Errorf("the API got %d requests", len(a.seen()))
		}
	})
}

func TestRelayCompletesNoRequestWhoseRightIsGone(t *testing.T) {
	for name, withdraw := range map[string]func(*relayRig){
		"suspend": func(a *relayRig) {
			_, err := a.As(Operator).Suspend(a.t.Context(), &pb.SuspendRequest{Selector: &pb.Selector{Tenant: "acme"}})
			a.Must(err)
		},
		"spec.suspended": func(a *relayRig) {
			a.Configure(a.APICredential("acme", "  tenant: acme", "  tenant: acme\n  suspended: true"))
		},
		"removed": func(a *relayRig) { a.Configure(Credential("acme")) },
	} {
		withRelay(t, func(t *testing.T, a *relayRig) {
			body, rest := io.Pipe()
			go func() {
				time.Sleep(time.Second)
				withdraw(a)
				time.Sleep(6 * time.Second)
				_, _ = io.WriteString(rest, "held back")
				_ = rest.Close()
			}()
			if a.fails(fault.RelayFailed, "POST", API+"/servers", body); len(a.seen()) > 0 {
				t.Errorf("%s: the API got the request", name)
			}
		})
	}
}

func TestEmptyPartsOutlastNoLimit(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		stream, err := a.As(Subject("acme")).Relay(t.Context())
		a.Must(err)
		start := time.Now()
		a.Must(stream.Send(&pb.RelayRequest{Ref: Ref("acme-api"), Head: &pb.HttpRequestHead{Method: "POST", Url: API + "/servers", ContentLength: 5}}))
		for time.Since(start) < 10*time.Minute && stream.Send(&pb.RelayRequest{}) == nil {
			time.Sleep(20 * time.Second)
		}
		if _, err := stream.Recv(); Reason(err) != fault.RelayFailed || time.Since(start) > 3*time.Minute {
			t.Errorf("ended after %v: %v", time.Since(start), err)
		}
	})
}

func TestRelayWaitsForItsAuditLine(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		a.ok("GET", API+"/servers", nil)
		a.Audit.Before(func() error { return errors.New("disk full") })
		if a.fails(fault.AuditUnavailable, "POST", API+"/servers", nil); len(a.seen()) != 1 {
			t.Error("a request went out with no line")
		}
	})
}

func TestShownRootVersionSaysNothingOfAPassword(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		a.Setenv("MACHINE_ACME_API_TOKEN", "")
		a.Setenv("MACHINE_ACME_API_USERNAME", "me")
		var versions []string
		for _, password := range []string{"hunter2", "hunter3"} {
			a.Setenv("MACHINE_ACME_API_PASSWORD", password)
			time.Sleep(time.Second)
			a.ok("GET", API+"/servers", nil)
			if _, got, _ := a.seen()[len(versions)].BasicAuth(); got != password {
				t.Errorf("the API got the password %q, after a change to %q", got, password)
			}
			versions = append(versions, a.LastDecision().RootVersion)
		}
		if versions[0] != versions[1] {
			t.Errorf("a guess can be tested against %q", versions)
		}
	}, "auth: bearer", "auth: basic")
}
