package broker_test

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A placeholderRig has two tenants at one API, which answers with the tenant whose token it was sent.
// The caller "platform" serves both.
type placeholderRig struct {
	*Rig
	t *testing.T
}

func withPlaceholders(t *testing.T, test func(*testing.T, placeholderRig)) {
	t.Helper()
	bubble(t, func(t *testing.T, rig *Rig) {
		r := placeholderRig{rig, t}
		r.Setenv(Variable("globex")+"_API_TOKEN", APIToken("globex"))
		r.ServeAPI("acme", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("X-Correlation-Id", "cloud-request-7")
			for _, tenant := range []string{"acme", "globex"} {
				if strings.HasPrefix(req.Header.Get("Authorization"), "Bearer "+APIToken(tenant)) {
					w.WriteHeader(http.StatusAccepted)
					_, _ = io.WriteString(w, tenant)
				}
			}
		}))
		r.Write("config/operators.yaml", strings.ReplaceAll(TenantOperator("acme")+TenantOperator("globex"), "read, revoke", "placeholder"))
		r.configure()
		test(t, r)
		if text := WithoutRequestIDs(r.Audit.String() + r.Log.String()); placeholder.Redact(text) != text {
			t.Errorf("a placeholder is in:\n%s", text)
		}
	})
}

// configure changes acme's Credential.
func (r placeholderRig) configure(oldNew ...string) {
	shared := []string{"callers: [", "callers: [{issuer: platform, subject: platform}, "}
	r.Configure(r.APICredential("acme", append(oldNew, shared...)...) + r.APICredential("globex", shared...))
}

func (r placeholderRig) ask(operator, tenant string) (string, error) {
	admin := pb.NewAdminServiceClient(r.As(operator).Conn)
	reply, err := admin.GetPlaceholder(r.t.Context(), &pb.GetPlaceholderRequest{Ref: Ref(tenant + "-api")})
	return reply.GetFields()["TOKEN"], err
}

func (r placeholderRig) tokenOf(tenant string) string {
	r.t.Helper()
	token, err := r.ask("admin-"+tenant, tenant)
	r.Must(err)
	return token
}

// call relays as an agent does. It returns the tenant whose account was opened, or else the refusal.
func (r placeholderRig) call(subject, id, authorization, path string) string {
	r.t.Helper()
	ctx := wire.WithPlaceholder(r.t.Context(), wire.Placeholder{ID: id})
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, API+path, http.NoBody)
	r.Must(err)
	req.Header.Set("Authorization", authorization)
	reply, err := r.Client(Target, subject).Relay("").RoundTrip(req)
	if err != nil {
		return err.(*client.Error).Reason + ": " + err.(*client.Error).Message //nolint:errorlint // It is never wrapped.
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	r.Must(err)
	return string(text)
}

func idOf(token string) string {
	id, _ := placeholder.Find(token)
	return id
}

// opens checks what the platform's call with a token comes to.
func (r placeholderRig) opens(token, want string) {
	r.t.Helper()
	if got := r.call("platform", idOf(token), "Bearer "+token, "/servers"); !strings.HasPrefix(got, want) {
		r.t.Errorf("got %q, want %q", got, want)
	}
}

const refused = string(fault.NotAllowed)

func TestPlaceholderOpensNothingWithoutAListedCaller(t *testing.T) {
	withPlaceholders(t, func(t *testing.T, r placeholderRig) {
		r.Start()
		acme, globex := r.tokenOf("acme"), r.tokenOf("globex")
		r.opens(acme, "acme")
		r.opens(globex, "globex")
		mints := strings.Count(r.Audit.String(), `"cache":"miss"`)

		unknown := r.call("platform", strings.Repeat("a", 16), "Bearer "+acme, "/servers")
		Contains(t, unknown, refused, "credctl placeholder")
		for name, got := range map[string]string{
			"another tenant's caller": r.call(Subject("globex"), idOf(acme), "Bearer "+acme, "/servers"),
			"an unlisted caller":      r.call("nobody", idOf(acme), "Bearer "+acme, "/servers"),
			"the id alone":            r.call(Subject("acme"), idOf(acme), "", "/servers"),
			"a secret cut short":      r.call(Subject("acme"), idOf(acme), "Bearer "+acme[:63], "/servers"),
			"another tenant's secret": r.call("platform", idOf(acme), "Bearer "+globex, "/servers"),
			"the secret elsewhere":    r.call(Subject("acme"), idOf(acme), "Bearer x", "/servers/"+acme),
		} {
			if got != unknown {
				t.Errorf("%s got %q, where an unknown placeholder gets %q", name, got, unknown)
			}
		}
		if strings.Count(r.Audit.String(), `"cache":"miss"`) != mints {
			t.Error("a refused placeholder caused a mint")
		}
		Contains(t, r.Audit.String(), "does not list this caller", "its secret or signature is wrong", "may have been replaced")
	})
}

func TestPlaceholderIsBoundByRulesAndSuspensions(t *testing.T) {
	withPlaceholders(t, func(t *testing.T, r placeholderRig) {
		r.Start()
		acme := r.tokenOf("acme")
		Contains(t, r.call("platform", idOf(acme), "Bearer "+acme, "/keys/"+acme), string(fault.RequestNotAllowed))
		r.configure("  rules:", "  suspended: true\n  rules:")
		r.opens(acme, string(fault.Suspended))
	})
}

func TestPlaceholdersIDAloneSpendsNothingOfItsTenantsShare(t *testing.T) {
	withPlaceholders(t, func(t *testing.T, r placeholderRig) {
		r.ServerOptions.CallerRate = 1
		r.Start()
		acme := r.tokenOf("acme")
		for range 3 {
			r.call("platform", idOf(acme), "Bearer wrong", "/servers")
		}
		Contains(t, r.call("platform", idOf(acme), "Bearer wrong", "/servers"), string(fault.RateLimited))
		r.opens(acme, "acme")
		_, err := r.Client(Target, "platform").List(t.Context())
		r.Must(err)
		if line := r.LastAudit(); strings.Count(r.Audit.String(), `"action":"ListCredentials"`) != 1 {
			t.Errorf("the caller's other calls had to try again: %+v", line)
		}
	})
}

func TestReplacedPlaceholderEndsARunningCall(t *testing.T) {
	for _, change := range []func(placeholderRig){
		func(r placeholderRig) { r.configure("  rules:", "  placeholderVersions: [2]\n  rules:") },
		func(r placeholderRig) { r.configure("tenant: acme", "tenant: initech") },
		func(r placeholderRig) { r.Write("placeholder.key", "the-new-key-0123456789-0123456789") },
	} {
		withPlaceholders(t, func(t *testing.T, r placeholderRig) {
			r.Serve("api.cloud.test:443", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				change(r)
				select {
				case <-req.Context().Done():
				case <-time.After(2 * time.Second):
					_, _ = io.WriteString(w, "acme")
				}
			}))
			r.Start()
			acme := r.tokenOf("acme")
			Contains(t, r.call("platform", idOf(acme), "Bearer "+acme, "/servers"), "the placeholder is not")
		})
	}
}

func TestOnlyTheTenantsOperatorWithTheVerbGetsAPlaceholder(t *testing.T) {
	withPlaceholders(t, func(t *testing.T, r placeholderRig) {
		r.Start()
		for _, asker := range []string{"admin-globex", Operator, Subject("acme")} {
			if token, err := r.ask(asker, "acme"); token != "" || Reason(err) != fault.NotAllowed {
				t.Errorf("%s got %q, %v", asker, token, err)
			}
		}
	})
}

func TestPlaceholderOutlastsTheReplicaAndTheRoot(t *testing.T) {
	withPlaceholders(t, func(t *testing.T, r placeholderRig) {
		r.Start()
		before := r.tokenOf("acme")
		r.Stop()
		r.Setenv(Variable("acme")+"_API_TOKEN", APIToken("acme")+"-rotated")
		r.Start()
		if r.tokenOf("acme") != before {
			t.Error("the placeholder has changed")
		}
		r.opens(before, "acme")

		r.configure("tenant: acme", "tenant: initech")
		r.opens(before, refused)
	})
}

func TestReplacingOnePlaceholder(t *testing.T) {
	withPlaceholders(t, func(t *testing.T, r placeholderRig) {
		r.Start()
		old, globex := r.tokenOf("acme"), r.tokenOf("globex")
		r.opens(old, "acme")

		r.configure("  rules:", "  placeholderVersions: [2, 1]\n  rules:")
		replacement := r.tokenOf("acme")
		r.opens(old, "acme")
		r.opens(replacement, "acme")

		r.configure("  rules:", "  placeholderVersions: [2]\n  rules:")
		r.opens(old, refused)
		r.opens(replacement, "acme")
		r.opens(globex, "globex")
		if mints := strings.Count(r.Audit.String(), `"cache":"miss"`); mints != 2 {
			t.Errorf("%d sessions were minted for two tenants", mints)
		}
	})
}

func TestReplacingThePlaceholderKey(t *testing.T) {
	withPlaceholders(t, func(t *testing.T, r placeholderRig) {
		const oldKey, newKey = PlaceholderKey, "the-new-key-0123456789-0123456789"
		setKeys := func(text string) {
			r.Write("placeholder.key", text)
			time.Sleep(time.Second)
		}
		r.Start()
		old := r.tokenOf("acme")

		setKeys("\ufeff# as an editor saves it\r\n " + oldKey + " \r\n\r\n" + newKey)
		if r.tokenOf("acme") != old {
			t.Error("a second key changed the placeholder")
		}

		setKeys(newKey + "\n" + oldKey + "\n")
		replacement := r.tokenOf("acme")
		r.opens(old, "acme")
		r.opens(replacement, "acme")

		setKeys("half")
		time.Sleep(40 * r.BrokerOptions.StorePoll)
		Contains(t, r.Log.String(), "the last good ones stay in use") // Even with no request.
		r.opens(old, "acme")

		setKeys(newKey)
		r.opens(old, refused)
		r.opens(replacement, "acme")
	})
}

func TestBadPlaceholderKeyFileStopsTheStart(t *testing.T) {
	withPlaceholders(t, func(t *testing.T, r placeholderRig) {
		start := func() string {
			options := r.BrokerOptions
			options.Metrics = prometheus.NewRegistry()
			_, err := broker.New(t.Context(), options)
			if err == nil || strings.Contains(err.Error(), "marker") {
				t.Fatalf("got %v", err)
			}
			return err.Error()
		}
		for text, want := range map[string]string{
			"":                                     "holds no placeholder key",
			"# nothing\n":                          "holds no placeholder key",
			PlaceholderKey + "\nmarker\n":          "line 2 of",
			strings.Repeat(PlaceholderKey+"\n", 5): "more than 4",
			strings.Repeat("\x00\xff", 16):         "openssl rand -hex 32",
		} {
			r.Write("placeholder.key", text)
			Contains(t, start(), want)
		}
		r.Must(os.Remove(r.Path("placeholder.key")))
		Contains(t, start(), "placeholder.key")
	})
}

func TestWithNoKeyThereAreNoPlaceholders(t *testing.T) {
	withPlaceholders(t, func(t *testing.T, r placeholderRig) {
		r.BrokerOptions.PlaceholderKeyFile = ""
		r.Start()
		_, err := r.ask("admin-acme", "acme")
		Contains(t, err.Error(), "--placeholder-key-file")
		Contains(t, r.call("platform", strings.Repeat("a", 16), "", "/servers"), "--placeholder-key-file")
	})
}

func TestRelayedCallIsAuditedWithTheCloudsAnswer(t *testing.T) {
	withPlaceholders(t, func(t *testing.T, r placeholderRig) {
		r.Start()
		r.opens(r.tokenOf("acme"), "acme")
		lines := r.AuditLines()
		request, reply := lines[len(lines)-2], lines[len(lines)-1]
		if request.Action != "Relay" || request.Credential != "acme-api" || request.Status != 0 {
			t.Errorf("the request's line is %+v", request)
		}
		if reply.Action != "RelayReply" || reply.RequestID != request.RequestID || reply.Endpoint != API+"/servers" ||
			reply.Status != http.StatusAccepted || reply.CloudRequestID != "cloud-request-7" {
			t.Errorf("the reply's line is %+v", reply)
		}
	})
}

func TestRelayOnlyHandsNothingOut(t *testing.T) {
	bubble(t, func(_ *testing.T, r *Rig) {
		r.Configure(Credential("acme", "  endpoints:", "  relayOnly: true\n  endpoints:"))
		r.Start().As(Subject("acme")).Refused("acme", fault.RelayOnly)
	})
}
