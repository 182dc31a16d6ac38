package agent

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	"github.com/credbroker/credbroker/internal/cloud/stsxml"
)

const (
	maxBody       = 64 << 10
	signatureLife = 15 * time.Minute
)

// serveAssumeRole checks a signature by the placeholder. The region that it was
// made for is the Machine's, and says which EC2 endpoint the controller will call.
func (a *Agent) serveAssumeRole(w http.ResponseWriter, r *http.Request) error {
	body, form, err := a.readAction(w, r, "AssumeRole")
	if err != nil {
		return err
	}
	signature, err := sigv4.Parse(r)
	switch {
	case err != nil:
		return wrongPlaceholder
	case !strings.HasPrefix(signature.KeyID, keyIDPrefix):
		return refusal{unknownKey, "FOREIGN_KEYS", "the request is signed with the tenant's own keys, not the agent's placeholder; " +
			"remove accessKeyId and secretAccessKey from the Machine, and have the platform's operator add them to the broker", ""}
	case signature.Service != "sts" || time.Since(signature.Time).Abs() > signatureLife || !signature.Matches(r, body, a.Placeholder):
		return wrongPlaceholder
	}
	return a.assume(w, r, form, awsname.EC2(signature.Region))
}

func (a *Agent) serveWebIdentity(w http.ResponseWriter, r *http.Request) error {
	_, form, err := a.readAction(w, r, "AssumeRoleWithWebIdentity")
	if err != nil {
		return err
	}
	if !a.isPlaceholder(form.Get("WebIdentityToken")) {
		return wrongPlaceholder
	}
	return a.assume(w, r, form, "")
}

func (a *Agent) readAction(w http.ResponseWriter, r *http.Request, action string) ([]byte, url.Values, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		return nil, nil, malformed("the request broke off, or is over the limit of %d KiB", maxBody>>10)
	}
	form, err := url.ParseQuery(string(body))
	if err != nil || r.Method != http.MethodPost || form.Get("Action") != action {
		return nil, nil, malformed("with --preset %s, the agent answers only a POST of STS's %s", a.Preset.Name, action)
	}
	return body, form, nil
}

// assume takes only the role from the request. The external id, the session's
// name and its life are the operator's, whatever the request says.
func (a *Agent) assume(w http.ResponseWriter, r *http.Request, form url.Values, endpoint string) error {
	role := strings.ToValidUTF8(form.Get("RoleArn"), "\ufffd")
	switch {
	case role == "" || len(form["RoleArn"]) > 1:
		return malformed("give one RoleArn")
	case form.Has("Policy") || form.Has("PolicyArns.member.1.arn"):
		return malformed("the agent cannot narrow a session; put the policy in the Credential's spec.aws")
	case role == defaultRole:
		role = ""
	}
	c, err := a.credential(r.Context(), wish{role: role, endpoint: endpoint})
	if err != nil {
		return err
	}
	stsxml.Reply(w, form.Get("Action"), c.RequestID, stsxml.Session{
		AccessKeyID: c.AWS.AccessKeyID, SecretAccessKey: c.AWS.SecretAccessKey.Reveal(), SessionToken: c.AWS.SessionToken.Reveal(),
		Expiration: c.SDKExpiry(), ARN: c.AWS.AssumedRoleARN, UserID: c.AWS.AssumedRoleID,
	})
	return nil
}

func writeSTSError(w http.ResponseWriter, r refusal) {
	stsxml.Error(w, r.status, r.code, r.message, r.requestID)
}
