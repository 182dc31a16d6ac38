package broker_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const cloudSecret = "secret:cluster-acme/cloud"

func statusOf(t *testing.T, r *Rig, name string) *pb.CredentialStatus {
	t.Helper()
	status, err := r.As(Operator).Status(t.Context(), &pb.StatusRequest{})
	r.Must(err)
	return status.GetCredentials()[slices.IndexFunc(status.GetCredentials(), func(c *pb.CredentialStatus) bool { return c.GetName() == name })]
}

func lastCall(r *Rig) fakests.Call {
	calls := r.STS.Calls()
	return calls[len(calls)-1]
}

func utf16LE(text string) string {
	return "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00"
}

func TestSecretsAsPlatformsWriteThem(t *testing.T) {
	id, key := Root("acme").ID, Root("acme").Secret
	for name, files := range map[string]map[string]string{
		"Kubermatic":  {"accessKeyId": id, "secretAccessKey": key},
		"Gardener":    {"providerAccessKeyId": id, "providerSecretAccessKey": key, "userData": "a\x00b"},
		"Cluster API": {"AccessKeyID": id, "SecretAccessKey": key, "SessionToken": ""},
		"variables":   {"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": key},
		"both":        {"access-key-id": id, "accessKeyID": id + "\n", "secret.access.key": key},
		"newline":     {"accessKeyId": id + "\n", "secretAccessKey": "  " + key + " \r\n"},
		"marks":       {"accessKeyId": "\ufeff" + id, "secretAccessKey": utf16LE(key + "\r\n")},
	} {
		t.Run(name, func(t *testing.T) {
			r := New(t, "acme")
			r.Configure(Credential("acme", FromSecret("acme")...))
			r.Mount("secrets/cluster-acme/cloud", files)
			r.Start().As(Subject("acme")).Get(cloudSecret)
		})
	}
}

func TestBadSourceFailsAlone(t *testing.T) {
	id, key := Root("acme").ID, Root("acme").Secret
	for want, files := range map[string]map[string]string{
		"mount the Secret there":        nil,
		"needs a key SECRET_ACCESS_KEY": {"accessKeyId": id, "secretAccessKey": "\n"},
		"control character":             {"accessKeyId": id, "secretAccessKey": key + "\x07" + key},
		"differ; keep one":              {"accessKeyId": id, "secretAccessKey": key, "AWS_SECRET_ACCESS_KEY": key + "2"},
	} {
		t.Run(want, func(t *testing.T) {
			r := New(t, "acme", "globex")
			r.Configure(Credential("acme", FromSecret("acme")...) + Credential("globex"))
			if files != nil {
				r.Mount("secrets/cluster-acme/cloud", files)
			}
			acme := r.Start().As(Subject("acme"))
			refusal := acme.Refused(cloudSecret, fault.SourceUnavailable)
			r.As(Subject("globex")).Get("globex")
			status := statusOf(t, r, "acme")
			Contains(t, status.GetSourceError(), want)
			if strings.Contains(refusal.Message()+status.String()+r.Log.String()+r.Audit.String(), key) {
				t.Error("the value is shown")
			}
			r.Mount("secrets/cluster-acme/cloud", map[string]string{"accessKeyId": id, "secretAccessKey": key, "AWS_SECRET_ACCESS_KEY": key})
			acme.Get(cloudSecret)
		})
	}
}

func TestVariables(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Setenv("MACHINE_ACME_SECRET_ACCESS_KEY", " "+Root("acme").Secret+"\n")
		r.Setenv("MACHINE_GLOBEX_ACCESS_KEY_ID", "")
		r.Setenv("MACHINE_GLOBEX_SECRET_ACCESS_KEY", "two\nlines")
		r.Start().As(Subject("acme")).Get("env:MACHINE_ACME")
		Contains(t, statusOf(t, r, "globex").GetSourceError(),
			"set the variable MACHINE_GLOBEX_ACCESS_KEY_ID", "MACHINE_GLOBEX_SECRET_ACCESS_KEY has a line break")
	})
}

func TestReferenceReadsNothingByItself(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.BrokerOptions.Getenv = func(name string) string {
			t.Errorf("%s was read", name)
			return ""
		}
		acme := r.Start().As(Subject("acme"))
		acme.Refused("env:MACHINE_GLOBEX", fault.NotAllowed)
		acme.Refused("env:AWS", fault.NotAllowed)
	})
}

func TestRotatedRoot(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		mount := func(key fakests.Key) {
			r.STS.AddKey(key)
			r.Mount("secrets/cluster-acme/cloud", map[string]string{"accessKeyId": key.ID, "secretAccessKey": key.Secret})
		}
		r.Configure(Credential("acme", FromSecret("acme")...))
		mount(Root("acme"))
		acme := r.Start().As(Subject("acme"))
		oldKey, oldVersion := acme.KeyID(cloudSecret), r.LastAudit().RootVersion

		mount(Root("second"))
		time.Sleep(time.Second)
		status := statusOf(t, r, "acme")
		if status.GetRootVersion() == oldVersion || status.GetLastMintRootVersion() != oldVersion || oldVersion == "" {
			t.Errorf("the old version is %q, and Status says %v", oldVersion, status)
		}
		if acme.KeyID(cloudSecret) == oldKey || lastCall(r).KeyID != Root("second").ID || r.LastAudit().RootVersion != status.GetRootVersion() {
			t.Errorf("no mint with the new root: %+v", r.LastAudit())
		}

		r.Mount("secrets/cluster-acme/cloud", nil)
		time.Sleep(time.Second)
		acme.Refused(cloudSecret, fault.SourceUnavailable)
	})
}

func TestRootThatIsARoleSession(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.STS.AddRole(Role("acme"), fakests.Role{MaxDuration: 12 * time.Hour})
		r.Configure(Credential("acme") + "  ttl: 2h\n")
		acme := r.Start().As(Subject("acme"))
		if left := time.Until(acme.Get("acme").GetExpiresAt().AsTime()); left != 2*time.Hour {
			t.Errorf("a user's session lasts %v", left)
		}
		r.SetRoot("acme", fakests.Key{ID: "ASIAROOT", Secret: "chained", Token: "token"})
		time.Sleep(time.Second)
		if left := time.Until(acme.Get("acme").GetExpiresAt().AsTime()); left != time.Hour {
			t.Errorf("a chained session lasts %v", left)
		}
		Contains(t, r.Log.String(), "sessions last one hour")
		Contains(t, statusOf(t, r, "acme").String(), "sessions last one hour")
	})
}

func TestAmbientIdentity(t *testing.T) {
	key := fakests.Key{ID: "ASIAPOD", Secret: "pod-secret", Token: "pod-token"}
	for name, provide := range map[string]func(*Rig){
		"keys": func(r *Rig) {
			r.Setenv("AWS_ACCESS_KEY_ID", key.ID)
			r.Setenv("AWS_SECRET_ACCESS_KEY", key.Secret)
			r.Setenv("AWS_SESSION_TOKEN", key.Token)
		},
		"IRSA": func(r *Rig) {
			r.STS.AddRole(Role("broker"), fakests.Role{WebIdentityToken: "projected"})
			r.Setenv("AWS_ROLE_ARN", Role("broker"))
			r.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", r.Write("irsa", "projected\n"))
		},
		"pod identity": func(r *Rig) {
			r.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://169.254.170.23/v1/credentials")
			r.Setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", r.Write("pod", "projected"))
			r.Serve("169.254.170.23:80", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if req.Header.Get("Authorization") == "projected" {
					_ = json.NewEncoder(w).Encode(map[string]any{
						"AccessKeyId": key.ID, "SecretAccessKey": key.Secret, "Token": key.Token, "Expiration": time.Now().Add(time.Hour),
					})
				}
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(_ *testing.T, r *Rig) {
				r.STS.AddKey(key)
				provide(r)
				r.Setenv("MACHINE_GLOBEX_ACCESS_KEY_ID", "")
				r.Configure(Credential("acme", "envRef: {name: MACHINE_ACME}", "ambient: {}") + Credential("globex"))
				acme := r.Start().As(Subject("acme"))
				acme.Get("acme")
				time.Sleep(2 * time.Hour) // The broker's own session has expired by now.
				acme.Get("acme")
				r.As(Subject("globex")).Refused("globex", fault.SourceUnavailable)
			})
		})
	}
}

func TestAmbientNeverAsksTheNode(t *testing.T) {
	for _, uri := range []string{"", "http://169.254.169.254/latest/meta-data/iam/security-credentials/node"} {
		bubble(t, func(t *testing.T, r *Rig) {
			r.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", uri)
			r.Configure(Credential("acme", "envRef: {name: MACHINE_ACME}", "ambient: {}"))
			r.Start().As(Subject("acme")).Refused("acme", fault.SourceUnavailable)
			if dialled := r.Net.Dialled(); !slices.Equal(dialled, []string{Addr}) {
				t.Errorf("dialled %v", dialled)
			}
		})
	}
}
