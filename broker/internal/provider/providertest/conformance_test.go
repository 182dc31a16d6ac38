package providertest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/relay"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/providers/rootform"
)

func TestTheTableAndTheCodeAgree(t *testing.T) {
	eachProvider(t, func(t *testing.T, r *rig) {
		c := r.credential()
		if _, ok := c.minter.(provider.Relayer); !ok {
			t.Error("the Minter is not a Relayer")
		}
		for _, f := range c.minter.Fields() {
			form, err := rootform.Read(c.doc.RootForm(), rootform.Data{f.Name: []byte("value")}, "")
			if err != nil || form.Get(f.Name).Empty() {
				t.Errorf("package rootform does not read the field %s from a Secret: %v", f.Name, err)
			}
		}
		session, err := c.login(t.Context())
		if err != nil {
			t.Fatal(fault.From(err).Cause())
		}
		if r.row.Describable && session.Description == nil {
			t.Error("the table says Describable, but the session has no Description")
		}
		if _, found := c.root.In(session.KeyID, session.Name, session.Warning, string(session.Description)); found {
			t.Error("a field of the session that is not secret holds the root")
		}
	})
}

func TestNoMintWithoutAGrantForTheCredential(t *testing.T) {
	eachProvider(t, func(t *testing.T, r *rig) {
		c := r.credential()
		for name, grant := range map[string]authz.Grant{"zero": {}, "foreign": r.credential().grant()} {
			session, err := c.minter.Mint(t.Context(), grant, c.root)
			if session != nil || !errors.Is(err, provider.ErrNoGrant) || r.requests.Load() > 0 {
				t.Errorf("a %s grant gave %v after %d requests", name, err, r.requests.Load())
			}
		}
	})
}

func TestNoRootInErrors(t *testing.T) {
	// Each is a reply that quotes the root, in a form that some provider's library reads.
	forms := []string{
		`%s`,
		`{"error": "invalid_client", "error_description": %[1]q, "message": %[1]q}`,
		`<ErrorResponse><Error><Code>AccessDenied</Code><Message>%s</Message></Error></ErrorResponse>`,
	}
	eachProvider(t, func(t *testing.T, r *rig) {
		c := r.credential()
		quote := ""
		for _, value := range c.root.Secrets() {
			quote += value.Reveal() + " "
		}
		if _, found := c.root.In(quote); !found {
			t.Fatal("the subject's root has no secret that is long enough to be found")
		}
		for _, status := range []int{400, 401, 403, 408, 429, 500, 503} {
			for _, form := range forms {
				r.answer(func(w http.ResponseWriter, req *http.Request) {
					_, hasRoot := c.root.In(fmt.Sprint(req.Header))
					if req.Method == http.MethodGet && req.Header.Get("Authorization") == "" && !hasRoot { // This only discovers URLs.
						r.cloud.ServeHTTP(w, req)
						return
					}
					w.WriteHeader(status)
					_, _ = fmt.Fprintf(w, form, quote)
				})
				_, err := c.login(t.Context())
				if err == nil {
					t.Fatalf("HTTP %d gave a session", status)
				}
				failure := fault.From(err)
				if _, found := c.root.In(err.Error(), failure.Message, failure.Cause()); found {
					t.Errorf("HTTP %d: the root is in %s", status, failure.Cause())
				}
				if transient := failure.RetryAfter > 0; transient != outbound.Transient(status) {
					t.Errorf("HTTP %d: transient is %v for %s", status, transient, failure.Cause())
				}
			}
		}
	})
}

// The broker remembers a refusal, so running out of time must not look like one.
func TestATimeoutIsTransient(t *testing.T) {
	eachProvider(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithDeadline(t.Context(), time.Now())
		defer cancel()
		if _, err := r.credential().login(ctx); err == nil || fault.From(err).RetryAfter == 0 {
			t.Errorf("got %v", err)
		}
	})
}

func TestNoRedirectIsFollowed(t *testing.T) {
	eachProvider(t, func(t *testing.T, r *rig) {
		c := r.credential()
		session, err := c.login(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for _, status := range []int{301, 302, 303, 307, 308} {
			r.answer(func(w http.ResponseWriter, req *http.Request) {
				if req.URL.Path == "/elsewhere" {
					t.Errorf("HTTP %d was followed", status)
					return
				}
				http.Redirect(w, req, "/elsewhere", status)
			})
			if _, err := c.login(t.Context()); err == nil {
				t.Errorf("HTTP %d gave a session", status)
			}
			relayer, ok := c.minter.(provider.Relayer)
			if !ok {
				continue
			}
			got, _, err := send(t.Context(), relayer, r.relayGrant(c), session, relay.Request{})
			if err != nil || got.status != status {
				t.Errorf("a relayed HTTP %d came back as %d, %v", status, got.status, err)
			}
		}
	})
}

func TestASessionHasABoundedLife(t *testing.T) {
	statedLife := regexp.MustCompile(`("expires_in": ?)\d+|(<Expiration>)\d{4}`)
	eachProvider(t, func(t *testing.T, r *rig) {
		check := func(c credential) error {
			session, err := c.login(t.Context())
			if err != nil {
				return err
			}
			if life := time.Until(session.Expires); life <= 0 || life > provider.MaxLife+time.Minute {
				t.Errorf("a session lasts %v", life)
			}
			return nil
		}
		if err := check(r.credential()); err != nil {
			t.Fatal(err)
		}
		// The provider may refuse the rest, or shorten the session.
		if c, err := r.prepare("1000h"); err == nil {
			_ = check(c)
		}
		r.answer(func(w http.ResponseWriter, req *http.Request) {
			honest := httptest.NewRecorder()
			r.cloud.ServeHTTP(honest, req)
			for name, values := range honest.Header() {
				w.Header()[name] = values
			}
			w.WriteHeader(honest.Code)
			_, _ = io.WriteString(w, statedLife.ReplaceAllStringFunc(honest.Body.String(), func(stated string) string {
				if stated[0] == '<' {
					return "<Expiration>2999"
				}
				return `"expires_in":99999999`
			}))
		})
		_ = check(r.credential())
	})
}

func send(
	ctx context.Context, relayer provider.Relayer, grant authz.Grant, session *provider.Session, req relay.Request,
) (got reply, result relay.Result, err error) {
	exchange, err := relay.Prepare(ctx, relayer, grant, session, req)
	if err != nil {
		return got, result, err
	}
	result, err = exchange.Send(ctx, &got)
	return got, result, err
}
