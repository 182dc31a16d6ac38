package server_test

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/status"

	"github.com/credbroker/credbroker/internal/cloud/stsxml"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

func TestRootNeverLeaves(t *testing.T) {
	root := fakests.Key{ID: "ASIAMARKERKEYID", Secret: "MARKER/secret+0123456789", Token: "MARKER/token+0123456789=="}
	all := strings.Join([]string{root.ID, root.Secret, root.Token, url.QueryEscape(root.Token)}, " ")
	sts := func(reply func(http.ResponseWriter)) func(*Rig) {
		return func(r *Rig) {
			r.STS.Set(fakests.Faults{Before: func(w http.ResponseWriter, _ *http.Request, _ fakests.Call) bool {
				reply(w)
				return true
			}})
		}
	}
	for name, arrange := range map[string]func(*Rig){
		"healthy":     func(*Rig) {},
		"STS refuses": sts(func(w http.ResponseWriter) { stsxml.Error(w, http.StatusForbidden, root.Secret, all, root.Token) }),
		"STS fails": sts(func(w http.ResponseWriter) {
			stsxml.Error(w, http.StatusInternalServerError, "InternalFailure", all, "id")
		}),
		"STS is not XML":  sts(func(w http.ResponseWriter) { http.Error(w, all, http.StatusBadRequest) }),
		"STS is broken":   sts(func(w http.ResponseWriter) { fmt.Fprintf(w, "<AssumeRoleResponse><%s", all) }),
		"STS redirects":   sts(func(w http.ResponseWriter) { w.Header().Set("Location", "/"+all); w.WriteHeader(http.StatusFound) }),
		"root is damaged": func(r *Rig) { r.Setenv("MACHINE_ACME_SECRET_ACCESS_KEY", root.Secret+"\x01"+root.Secret) },
		"root is partial": func(r *Rig) { r.Setenv("MACHINE_ACME_ACCESS_KEY_ID", "") },
		"STS echoes": sts(func(w http.ResponseWriter) {
			stsxml.Reply(w, "AssumeRole", "id", stsxml.Session{
				AccessKeyID: root.ID, SecretAccessKey: root.Secret, SessionToken: root.Token, Expiration: time.Now().Add(time.Hour),
			})
		}),
		"mint panics": func(r *Rig) {
			getenv, reads := r.BrokerOptions.Getenv, 0
			r.BrokerOptions.Getenv = func(name string) string {
				if reads++; reads%5 == 0 {
					panic(all)
				}
				return getenv(name)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := New(t, "acme", "globex")
				r.SetRoot("acme", root)
				arrange(r)
				_, known := everyCaller(r)
				var seen strings.Builder
				for _, method := range methodsOf(t, r) {
					for _, c := range known {
						reply, err := invoke(t, c, method)
						fmt.Fprintln(&seen, reply, status.Convert(err).Proto())
					}
				}
				Contains(t, seen.String(), "root_version")
				Contains(t, r.Log.String(), "finished call")
				fmt.Fprint(&seen, r.Log, r.Audit, r.Metrics(), stored(r))
				for _, form := range []string{"MARKER", base64.StdEncoding.EncodeToString([]byte("MARKER")), hex.EncodeToString([]byte("MARKER"))} {
					if at := strings.Index(seen.String(), form); at >= 0 {
						t.Errorf("the root is in: %s", seen.String()[max(0, at-300):at+len(form)])
					}
				}
			})
		})
	}
}

// stored returns the bytes of the database.
func stored(r *Rig) string {
	db, err := os.ReadFile(r.Path("data/credbroker.db"))
	r.Must(err)
	log, err := os.ReadFile(r.Path("data/credbroker.db-wal"))
	r.Must(err)
	return string(db) + string(log)
}

func TestSessionsAndTokensAreNotRecorded(t *testing.T) {
	r := New(t, "acme").Start()
	token := r.Issuer.Token(Subject("acme"), time.Hour)
	acme := r.WithToken(token)
	session := acme.Get("acme").GetAws()
	_, _ = r.WithToken(token+"x").Try("acme", Endpoint)
	_, _ = acme.Try("Pasted/Secret", "https://user:PASSWORD@host.example/?key=QUERY")
	_, _ = acme.Try("acme", token)
	recorded := r.Log.String() + r.Audit.String() + r.Metrics() + stored(r)
	Contains(t, stored(r), session.GetAccessKeyId())
	for _, secret := range append(strings.Split(token, ".")[1:], session.GetSecretAccessKey(), session.GetSessionToken(), "Pasted", "PASSWORD", "QUERY") {
		if strings.Contains(recorded, secret) {
			t.Errorf("%q is recorded", secret)
		}
	}
}
