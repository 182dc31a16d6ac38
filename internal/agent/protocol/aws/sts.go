package aws

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	"github.com/credbroker/credbroker/internal/cloud/stsxml"
)

var foreignKeys = refusal.New(http.StatusForbidden, "FOREIGN_KEYS",
	"the request is signed with the tenant's own keys, not the agent's placeholder; "+
		"remove accessKeyId and secretAccessKey from the Machine, "+
		"and have the platform's operator add them to the broker")

func (s *server) setUpAssumeRole(command *protocol.Command) error {
	command.Setenv("AWS_ENDPOINT_URL_STS", command.AgentURL)
	command.Setenv("AWS_ASSUME_ROLE_ARN", defaultRole)
	command.Setenv("AWS_ACCESS_KEY_ID", keyIDPrefix+strings.ToUpper(s.Placeholders.Derive("aws key id")[:10]))
	command.Setenv("AWS_SECRET_ACCESS_KEY", s.Placeholders.Main.Reveal())
	return nil
}

// serveAssumeRole checks a signature by the placeholder. The region that it was
// made for is the Machine's, and says which EC2 endpoint the controller will call.
func (s *server) serveAssumeRole(w http.ResponseWriter, r *http.Request) error {
	body, form, err := s.readAction(w, r, "AssumeRole")
	if err != nil {
		return err
	}
	signature, err := sigv4.Parse(r)
	switch {
	case err != nil:
		return refusal.WrongPlaceholder
	case !strings.HasPrefix(signature.KeyID, keyIDPrefix):
		return foreignKeys
	case signature.Service != "sts",
		!signature.IsCurrent(),
		!signature.Matches(r, body, s.Placeholders.Main):
		return refusal.WrongPlaceholder
	}
	return s.assume(w, r, form, request{namesRegion: true, region: signature.Region})
}

func (s *server) setUpWebIdentity(command *protocol.Command) error {
	file, err := command.WriteFile("placeholder", []byte(s.Placeholders.Main.Reveal()))
	if err != nil {
		return err
	}
	command.Setenv("AWS_ENDPOINT_URL_STS", command.AgentURL)
	command.Setenv("AWS_ROLE_ARN", defaultRole)
	command.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", file)
	return nil
}

func (s *server) serveWebIdentity(w http.ResponseWriter, r *http.Request) error {
	_, form, err := s.readAction(w, r, "AssumeRoleWithWebIdentity")
	if err != nil {
		return err
	}
	if !s.Placeholders.IsMain(form.Get("WebIdentityToken")) {
		return refusal.WrongPlaceholder
	}
	return s.assume(w, r, form, request{})
}

// readAction returns the body of a call to STS, and the form in it. It refuses every action but the given one.
func (s *server) readAction(w http.ResponseWriter, r *http.Request, action string) ([]byte, url.Values, error) {
	body, err := protocol.ReadBody(w, r)
	if err != nil {
		return nil, nil, err
	}
	form, err := url.ParseQuery(string(body))
	if err != nil || r.Method != http.MethodPost || form.Get("Action") != action {
		return nil, nil, refusal.Malformed("with --preset %s, the agent answers only a POST of STS's %s",
			s.Preset.Name, action)
	}
	return body, form, nil
}

// assume takes only the role from the request. The external id, the session's
// name and its life are the operator's, whatever the request says.
func (s *server) assume(w http.ResponseWriter, r *http.Request, form url.Values, wanted request) error {
	role := strings.ToValidUTF8(form.Get("RoleArn"), "\ufffd")
	switch {
	case role == "" || len(form["RoleArn"]) > 1:
		return refusal.Malformed("give one RoleArn")
	case form.Has("Policy") || form.Has("PolicyArns.member.1.arn"):
		return refusal.Malformed("the agent cannot narrow a session; put the policy in the Credential's spec.aws")
	case role == defaultRole:
		role = ""
	}
	wanted.role = role
	c, err := s.session(r.Context(), wanted)
	if err != nil {
		return err
	}
	stsxml.Reply(w, form.Get("Action"), c.RequestID, stsxml.Session{
		AccessKeyID:     c.AWS.AccessKeyID,
		SecretAccessKey: c.AWS.SecretAccessKey.Reveal(),
		SessionToken:    c.AWS.SessionToken.Reveal(),
		Expiration:      c.SDKExpiry(),
		ARN:             c.AWS.AssumedRoleARN,
		UserID:          c.AWS.AssumedRoleID,
	})
	return nil
}
