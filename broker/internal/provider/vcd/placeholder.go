package vcd

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/provider/restsession"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
)

// statedLife, in seconds, only tells a client when to log in again. The broker decides on each call by itself.
const statedLife = 3600

// These match the operations that the broker answers itself.
var (
	passwordLoginName = regexp.MustCompile(`^POST /cloudapi/1\.0\.0/sessions(/provider)?$`)
	tokenLoginName    = regexp.MustCompile(`^POST /oauth/(provider|tenant/[^/]+)/token$`)
	logoutName        = regexp.MustCompile(`^DELETE /cloudapi/1\.0\.0/sessions(/provider|/current)?$`)
)

var errOtherOrg = fault.New(fault.NotAllowed, "the login is not for the placeholder's one organization")

var _ provider.PlaceholderOwner = minter{}

// Placeholder is of the same kind as the root. The organization stays real.
func (m minter) Placeholder(p placeholder.Placeholder, readRoot func() (root.Root, error)) (map[string]string, error) {
	r, err := readRoot()
	if err != nil {
		return nil, err
	}
	values := map[string]string{org.Name: m.organization(r)}
	if usesToken(r) {
		values[apiToken.Name] = p.Secret().Reveal()
	} else {
		values[username.Name], values[password.Name] = p.Name(), p.Secret().Reveal()
	}
	return values, nil
}

// VerifyRequest takes basic authentication as USER@ORGANIZATION, or the Secret as every token that the request has.
func (minter) VerifyRequest(p placeholder.Placeholder, proof provider.Proof) bool {
	if user, sent, isBasic := restsession.BasicIn(proof.Header); isBasic {
		return strings.HasPrefix(user, p.Name()+"@") && p.HasSecret(sent)
	}
	tokens := slices.Clone(proof.Header.Values(placeholder.DirectorHeader))
	if len(proof.Header.Values("Authorization")) > 0 {
		token, isBearer := provider.BearerToken(proof.Header)
		if !isBearer {
			return false
		}
		tokens = append(tokens, token)
	}
	return len(tokens) > 0 && !slices.ContainsFunc(tokens, func(token string) bool { return !p.HasSecret(token) })
}

// Inspect answers a placeholder's login, its logout and its question about itself. None reaches the shared session.
func (m minter) Inspect(call *provider.Call) (provider.Operation, error) {
	operation, err := m.Keeper.Inspect(call)
	if call.Placeholder.IsZero() {
		return operation, err
	}
	organization, _ := call.Session.State.(string)
	var answer any = map[string]any{
		"user": map[string]string{"name": call.Placeholder.Name()}, "org": map[string]string{"name": organization},
	}
	switch name := operation.Name; {
	case passwordLoginName.MatchString(name):
		user, _, _ := restsession.BasicIn(call.Received)
		isOwn := strings.EqualFold(user, call.Placeholder.Name()+"@"+organization)
		if !isOwn || name != http.MethodPost+" "+passwordPath(organization) {
			return operation, errOtherOrg
		}
	case tokenLoginName.MatchString(name):
		// The CSI driver first tries its token as the provider's, and would then make the provider's calls.
		if !strings.EqualFold(name, http.MethodPost+" "+tokenPath(organization)) {
			return operation, errOtherOrg
		}
		answer = map[string]any{
			"access_token": call.Placeholder.Secret().Reveal(), "token_type": "Bearer", "expires_in": statedLife,
		}
	case name == http.MethodGet+" "+currentPath, logoutName.MatchString(name):
	default:
		return operation, err
	}
	operation.Answer, err = json.Marshal(answer)
	return operation, err
}
