// Package fakests is a stand-in for AWS STS and for IAM's inline policies, for
// tests and 'credbroker dev'. It checks signatures and AWS's documented limits.
// Its sessions work nowhere else.
package fakests

import (
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	"github.com/credbroker/credbroker/internal/cloud/stsxml"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	maxSkew = 15 * time.Minute
	// maxKept bounds the memory of a stand-in that runs for long.
	maxKept = 100_000
)

// A Role is what a trust policy allows. The zero Role is an ordinary one.
type Role struct {
	ExternalID           string
	Tags, SourceIdentity bool
	MaxDuration          time.Duration // an hour if zero
	WebIdentityToken     string
	// EditsPolicies lets the role's sessions put and delete inline policies.
	EditsPolicies bool
}

// A Key signs requests. One with a Token is a role session.
type Key struct {
	ID, Secret, Token string
	// TransitiveTags says that the session passes tags on, as those of EKS Pod Identity do.
	TransitiveTags bool
}

type principal struct {
	Key
	arn, userID     string
	role            string
	issued, expires time.Time
}

// A Call is one request, as it arrived.
type Call struct {
	KeyID, Region string
	Form          url.Values
}

// Faults make the stand-in misbehave.
type Faults struct {
	// Before sees each call first, and may block. If it returns true, it has answered.
	Before func(http.ResponseWriter, *http.Request, Call) bool
	// Skew sets the stand-in's clock ahead.
	Skew time.Duration
	// Grant, if set, is the life of every session, whatever was asked for.
	Grant time.Duration
}

// An STS is an http.Handler. The zero STS knows no key and no role.
type STS struct {
	mu         sync.Mutex
	principals map[string]principal
	roles      map[string]Role
	policies   map[[2]string]string // by the names of the role and the policy
	calls      []Call
	faults     Faults
}

// AddKey makes a key valid.
func (s *STS) AddKey(key Key) {
	s.add(principal{Key: key, arn: "arn:aws:iam::111122223333:user/credbroker", userID: "AIDASTANDIN"})
}

func (s *STS) add(p principal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.principals == nil {
		s.principals = map[string]principal{}
	}
	if len(s.principals) >= maxKept {
		maps.DeleteFunc(s.principals, func(_ string, old principal) bool { return !old.expires.IsZero() })
	}
	s.principals[p.ID] = p
}

// AddRole creates or replaces a role that every key may assume.
func (s *STS) AddRole(arn string, role Role) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.roles == nil {
		s.roles = map[string]Role{}
	}
	s.roles[arn] = role
}

// Set replaces the faults.
func (s *STS) Set(faults Faults) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = faults
}

// Calls returns the requests so far.
func (s *STS) Calls() []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

type refusal struct {
	status        int
	code, message string
}

func refuse(status int, code, format string, args ...any) *refusal {
	return &refusal{status, code, fmt.Sprintf(format, args...)}
}

// A request is a Call with what was in force when it came.
type request struct {
	Call
	faults Faults
	now    time.Time
	signer principal
}

func (s *STS) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(io.LimitReader(r.Body, 1<<20))
	form, _ := url.ParseQuery(string(body))
	signature, _ := sigv4.Parse(r)
	req := request{Call: Call{signature.KeyID, signature.Region, form}}

	s.mu.Lock()
	if len(s.calls) < maxKept {
		s.calls = append(s.calls, req.Call)
	}
	req.faults = s.faults
	req.signer = s.principals[signature.KeyID]
	s.mu.Unlock()
	if req.faults.Before != nil && req.faults.Before(w, r, req.Call) {
		return
	}
	req.now = time.Now().Add(req.faults.Skew)
	w.Header().Set("Date", req.now.UTC().Format(http.TimeFormat))

	action := form.Get("Action")
	var result any
	var refused *refusal
	if action != "AssumeRoleWithWebIdentity" {
		refused = req.authenticate(r, body, signature)
	}
	if refused == nil {
		result, refused = s.act(action, req)
	}
	id := "stand-in-" + rand.Text()
	if refused != nil {
		stsxml.Error(w, refused.status, refused.code, refused.message, id)
		return
	}
	stsxml.Reply(w, action, id, result)
}

func (req request) authenticate(r *http.Request, body []byte, signature sigv4.Signature) *refusal {
	p := req.signer
	rightService := (signature.Service == "iam") == isIAM(req.Form.Get("Action"))
	switch {
	case signature.KeyID == "":
		return refuse(http.StatusForbidden, "MissingAuthenticationToken", "The request is not signed.")
	case p.ID == "" || p.Token != r.Header.Get("X-Amz-Security-Token"):
		return refuse(http.StatusForbidden, "InvalidClientTokenId", "The stand-in does not know this key or token.")
	case !rightService || !signature.Matches(r, body, secret.New(p.Secret)):
		return refuse(http.StatusForbidden, "SignatureDoesNotMatch", "The signature is wrong.")
	case req.now.Sub(signature.Time).Abs() > maxSkew:
		return refuse(http.StatusForbidden, "SignatureDoesNotMatch", "Signature expired, or not yet current.")
	case !p.expires.IsZero() && req.now.After(p.expires):
		return refuse(http.StatusForbidden, "ExpiredToken", "The session has expired.")
	}
	return nil
}

func (s *STS) act(action string, req request) (any, *refusal) {
	switch action {
	case "AssumeRole", "AssumeRoleWithWebIdentity":
		return s.assume(req)
	case "PutRolePolicy", "DeleteRolePolicy":
		return struct{}{}, s.editPolicy(req)
	case "GetCallerIdentity":
		return struct {
			ARN     string `xml:"Arn"`
			UserID  string `xml:"UserId"`
			Account string `xml:"Account"`
		}{req.signer.arn, req.signer.userID, strings.Split(req.signer.arn, ":")[4]}, nil
	default:
		return nil, refuse(http.StatusBadRequest, "InvalidAction", "The stand-in does not have this action.")
	}
}
