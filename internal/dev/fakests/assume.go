package fakests

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/cloud/stsxml"
)

const (
	maxPolicySize = 2048
	maxTokenSize  = 4096
	// emptyTokenSize is about what a real token has before any policy or tag.
	emptyTokenSize = 400
)

var (
	nameForm = regexp.MustCompile(`^[\w+=,.@-]{2,64}$`)
	tagForm  = regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+@-]*$`)
)

// A session is STS's answer.
type session struct {
	stsxml.Session
	SessionTokenSize, SessionTokenUtilization int
}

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

			TransitiveTags: req.signer.TransitiveTags,
		},
		arn:    fmt.Sprintf("arn:%s:sts::%s:assumed-role/%s/%s", arn.Partition, arn.Account, arn.Name, name),
		userID: roleID(roleARN) + ":" + name,
		role:   roleARN, issued: req.now,
		expires: req.now.Add(cmp.Or(req.faults.Grant, life)).UTC().Truncate(time.Second),
	}
	s.add(p)
	issued := stsxml.Session{
		AccessKeyID: p.ID, SecretAccessKey: p.Secret, SessionToken: p.Token,
		Expiration: p.expires, ARN: p.arn, UserID: p.userID,
	}
	size := req.tokenSize()
	return session{issued, size, size * 100 / maxTokenSize}, nil
}

// members returns one field of each member of a list in the form.
func (req request) members(list, field string) (values []string) {
	for i := 1; ; i++ {
		name := fmt.Sprintf("%s.member.%d.%s", list, i, field)
		if !req.Form.Has(name) {
			return values
		}
		values = append(values, req.Form.Get(name))
	}
}

// policyText is all that counts towards the limit on session policies.
func (req request) policyText() string {
	return req.Form.Get("Policy") + strings.Join(req.members("PolicyArns", "arn"), "")
}

// tokenSize is that of a token with no compression. AWS compresses, in a way that it does not publish.
func (req request) tokenSize() int {
	tags := strings.Join(req.members("Tags", "Key"), "") + strings.Join(req.members("Tags", "Value"), "")
	return emptyTokenSize + base64.StdEncoding.EncodedLen(len(req.policyText())+len(tags))
}

func tagsFit(texts []string, most int) bool {
	return !slices.ContainsFunc(texts, func(text string) bool {
		return utf8.RuneCountInString(text) > most || !tagForm.MatchString(text)
	})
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
	case form.Has("ExternalId") && (len(form.Get("ExternalId")) < 2 || len(form.Get("ExternalId")) > 1224):
		return invalid("ExternalId must have 2 to 1224 characters.")
	case form.Has("Tags.member.51.Key"), form.Has("PolicyArns.member.11.arn"):
		return invalid("At most 50 tags and 10 policy ARNs.")
	case !tagsFit(req.members("Tags", "Key"), 128), !tagsFit(req.members("Tags", "Value"), 256):
		return invalid("A tag's key has at most 128, and its value 256, letters, digits, spaces and _.:/=+@-.")
	case utf8.RuneCountInString(req.policyText()) > maxPolicySize:
		return invalid("Policy and PolicyArns must be at most 2048 characters together.")
	case req.tokenSize() > maxTokenSize:
		return refuse(http.StatusBadRequest, "PackedPolicyTooLarge",
			"The session token would have %d bytes, of at most %d.",
			req.tokenSize(), maxTokenSize)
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
	case (form.Has("Tags.member.1.Key") || req.signer.TransitiveTags) && !role.Tags:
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
