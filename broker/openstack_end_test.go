package broker_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestOpenStackSweepsOnlyItsOwnExpired(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		o.keystone.Skew = -30 * time.Minute
		o.BrokerOptions.StorePoll = 5 * time.Second
		ours, theirNow := "credbroker-"+o.OpenStore().Installation()+"-", time.Now().Add(o.keystone.Skew)
		for name, expires := range map[string]time.Time{
			ours + "of-a-crash": theirNow.Add(-time.Second), ours + "live": theirNow.Add(10 * time.Minute), ours + "lasting": {},
			"credbroker-another-1": theirNow.Add(-time.Hour), "someone-else": theirNow.Add(-time.Hour),
		} {
			o.keystone.Add(fakekeystone.ApplicationCredential{ID: name, Name: name, Expires: expires})
		}
		left := func(want ...string) {
			t.Helper()
			want = append(want, ours+"lasting", "credbroker-another-1", "someone-else")
			if slices.Sort(want); !slices.Equal(o.credentialNames(), want) {
				t.Fatalf("got %q, want %q", o.credentialNames(), want)
			}
		}
		o.Start()
		time.Sleep(time.Minute)
		left(ours + "live")
		time.Sleep(11 * time.Minute)
		left()

		o.token(Subject("acme"))
		o.Stop()
		time.Sleep(2 * time.Hour)
		o.Start()
		time.Sleep(time.Minute)
		left()
	})
}

func TestOpenStackRevoke(t *testing.T) {
	const ended, cannot = pb.RoleOutcome_STATE_DENIED, pb.RoleOutcome_STATE_CANNOT_DENY
	for _, c := range []struct {
		root, where string
		want        pb.RoleOutcome_State
	}{
		{"password", "here", ended},
		{"password", "elsewhere", ended},
		{"password", "after a restart", ended},
		{"credential", "here", ended},
		{"credential", "elsewhere", ended},
		{"credential", "after a restart", cannot},
	} {
		t.Run(c.root+" "+c.where, func(t *testing.T) {
			withOpenStack(t, func(t *testing.T, o *openstack) {
				if c.root == "credential" {
					o.useCredential(rootCredential)
				}
				operator := replicas(o.Rig)
				revoked, spared := o.issue(Subject("acme")), o.token("other")
				if c.where == "after a restart" {
					o.Stop()
					o.Start()
				}
				if c.where != "elsewhere" {
					operator = o.As(Operator)
				}
				outcome := revoke(o.Rig, operator, &pb.Selector{Subject: Subject("acme")}).GetRoles()[0]
				if works := o.keystone.Accepts(revoked.GetOpenstack().GetToken()); outcome.GetState() != c.want || works != (c.want == cannot) {
					t.Errorf("%v, and the token works: %v", outcome, works)
				}
				if c.want == cannot && !outcome.GetValidUntil().AsTime().Equal(revoked.GetExpiresAt().AsTime()) {
					t.Errorf("%v does not say until when the token works", outcome)
				}
				if time.Sleep(time.Second); !o.keystone.Accepts(spared) || !o.keystone.Accepts(o.token(Subject("acme"))) {
					t.Error("another caller's token, or the next one, does not work")
				}
			})
		})
	}
}

func TestOpenStackRevokeClaimsNoFalseSuccess(t *testing.T) {
	withRules := rootCredential
	withRules.AccessRules = []map[string]string{{"service": "compute", "method": "GET", "path": "/"}}
	answer := func(o *openstack, code int) {
		o.onReply(func(call string, reply *httptest.ResponseRecorder) {
			if strings.HasPrefix(call, http.MethodDelete) {
				reply.Code = code
			}
		})
	}
	for name, c := range map[string]struct {
		before, after func(*openstack)
		detail        string // empty for success
	}{
		"deleted already":        {nil, func(o *openstack) { answer(o, http.StatusNotFound) }, ""},
		"Keystone fails":         {nil, func(o *openstack) { answer(o, http.StatusServiceUnavailable) }, "HTTP 503"},
		"another user":           {nil, (*openstack).otherUser, "no longer the user"},
		"another kind of root":   {nil, func(o *openstack) { o.useCredential(rootCredential) }, "no longer the user"},
		"root with access rules": {func(o *openstack) { o.useCredential(withRules) }, func(*openstack) {}, "access rules"},
	} {
		t.Run(name, func(t *testing.T) {
			withOpenStack(t, func(t *testing.T, o *openstack) {
				if c.before != nil {
					c.before(o)
				}
				o.Start()
				o.token(Subject("acme"))
				c.after(o)
				outcome := revoke(o.Rig, o.As(Operator), acmeTenant).GetRoles()[0]
				if (outcome.GetState() == pb.RoleOutcome_STATE_DENIED) != (c.detail == "") || !strings.Contains(outcome.GetDetail(), c.detail) {
					t.Errorf("got %v", outcome)
				}
			})
		})
	}
}

// otherUser makes the password log in as someone who has no application credentials.
func (o *openstack) otherUser() {
	o.onReply(func(call string, reply *httptest.ResponseRecorder) {
		text := strings.ReplaceAll(reply.Body.String(), fakekeystone.UserID, "someone-else")
		reply.Body.Reset()
		if reply.Body.WriteString(text); call != logins {
			reply.Code = http.StatusNotFound
		}
	})
}

func TestOpenStackRepeatsNoRefusalInHaste(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		withRules := rootCredential
		withRules.AccessRules = []map[string]string{{"service": "compute", "method": "GET", "path": "/"}}
		o.useCredential(withRules)
		o.Start()
		o.token(Subject("acme"))
		outcome := revoke(o.Rig, o.As(Operator), acmeTenant).GetRoles()[0]
		time.Sleep(30 * time.Minute)
		if tries := strings.Count(o.calls.String(), http.MethodDelete); tries != 1 || outcome.GetState() != pb.RoleOutcome_STATE_CANNOT_DENY {
			t.Errorf("after %d tries: %v", tries, outcome)
		}
	})
	withOpenStack(t, func(t *testing.T, o *openstack) {
		o.Start()
		token := o.token(Subject("acme"))
		o.onReply(func(_ string, reply *httptest.ResponseRecorder) { reply.Code = http.StatusUnauthorized })
		revoke(o.Rig, o.As(Operator), acmeTenant)
		time.Sleep(30 * time.Minute)
		if tries := strings.Count(o.calls.String(), logins); tries > 15 {
			t.Errorf("%d logins", tries)
		}
		o.onReply(func(string, *httptest.ResponseRecorder) {})
		if time.Sleep(6 * time.Minute); o.keystone.Accepts(token) {
			t.Error("the broker has given up")
		}
	})
}
