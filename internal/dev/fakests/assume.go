package fakests

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/cloud/stsxml"
)

var nameForm = regexp.MustCompile(`^[\w+=,.@-]{2,64}$`)

func roleID(arn string) string {
	sum := sha256.Sum256([]byte(arn))
	return fmt.Sprintf("AROA%X", sum[:8])
}

func (s *STS) assume(req request) (any, *refusal) {
	seconds, err := strconv.Atoi(cmp.Or(req.Form.Get("DurationSeconds"), "3600"))
	if err != nil || seconds < 900 || seconds > 43200 {
		return nil, invalid("DurationSeconds must be from 900 to 43200.")
	}
	life := time.Duration(seconds) * time.Second
	roleARN, name := req.Form.Get("RoleArn"), req.Form.Get("RoleSessionName")
	s.mu.Lock()
	role, exists := s.roles[roleARN]
	s.mu.Unlock()
	if refused := cmp.Or(req.checkLimits(), req.checkTrust(role, exists), req.checkLife(role, life)); refused != nil {
		return nil, refused
	}

	arn := awsname.ParseARN(roleARN)
	p := principal{
		Key: Key{
			ID:     "ASIA" + rand.Text()[:16],
			Secret: "stand-in/" + rand.Text(),
			Token:  "stand-in+" + rand.Text() + "==",
		},
		arn:    fmt.Sprintf("arn:%s:sts::%s:assumed-role/%s/%s", arn.Partition, arn.Account, arn.Name, name),
		userID: roleID(roleARN) + ":" + name,
		role:   roleARN, issued: req.now,
		expires: req.now.Add(cmp.Or(req.faults.Grant, life)).UTC().Truncate(time.Second),
	}
	s.add(p)
	return stsxml.Session{
		AccessKeyID: p.ID, SecretAccessKey: p.Secret, SessionToken: p.Token,
		Expiration: p.expires, ARN: p.arn, UserID: p.userID,
	}, nil
}

func invalid(message string) *refusal {
	return &refusal{http.StatusBadRequest, "ValidationError", message}
}

func (req request) checkLimits() *refusal {
	form := req.Form
	var policy struct{ Statement json.RawMessage }
	switch {
	case !nameForm.MatchString(form.Get("RoleSessionName")):
		return invalid("RoleSessionName must be 2 to 64 of [\\w+=,.@-].")
	case form.Has("SourceIdentity") && !nameForm.MatchString(form.Get("SourceIdentity")):
		return invalid("SourceIdentity must be 2 to 64 of [\\w+=,.@-].")
	case form.Has("ExternalId") && len(form.Get("ExternalId")) < 2:
		return invalid("ExternalId is too short.")
	case form.Has("Tags.member.51.Key"), form.Has("PolicyArns.member.11.arn"):
		return invalid("At most 50 tags and 10 policy ARNs.")
	case utf8.RuneCountInString(form.Get("Policy")) > 2048:
		return invalid("Policy must be at most 2048 characters.")
	case form.Has("Policy") && (json.Unmarshal([]byte(form.Get("Policy")), &policy) != nil || policy.Statement == nil):
		return refuse(http.StatusBadRequest, "MalformedPolicyDocument", "The policy is not JSON with a Statement.")
	}
	return nil
}

func (req request) checkTrust(role Role, exists bool) *refusal {
	form := req.Form
	var denied string // the action that the signer may not perform
	switch {
	case form.Get("Action") == "AssumeRoleWithWebIdentity":
		if role.WebIdentityToken == "" || form.Get("WebIdentityToken") != role.WebIdentityToken {
			return refuse(http.StatusBadRequest, "InvalidIdentityToken", "The role does not trust this token.")
		}
		return nil
	case !exists, role.ExternalID != "" && role.ExternalID != form.Get("ExternalId"),
		awsname.Partition(req.Region) != awsname.ParseARN(form.Get("RoleArn")).Partition:
		denied = "sts:AssumeRole"
	case form.Has("Tags.member.1.Key") && !role.Tags:
		denied = "sts:TagSession"
	case form.Has("SourceIdentity") && !role.SourceIdentity:
		denied = "sts:SetSourceIdentity"
	default:
		return nil
	}
	return refuse(http.StatusForbidden, "AccessDenied", "%s may not perform %s on %s.",
		req.signer.arn, denied, form.Get("RoleArn"))
}

// checkLife refuses a life that is too long. AWS does not shorten it.
func (req request) checkLife(role Role, life time.Duration) *refusal {
	if life > cmp.Or(role.MaxDuration, time.Hour) || req.signer.Token != "" && life > time.Hour {
		return invalid("DurationSeconds is over the role's maximum, or over the hour that role chaining allows.")
	}
	return nil
}
