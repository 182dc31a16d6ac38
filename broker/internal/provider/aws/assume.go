package aws

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/provider/aws/actions"
	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	"github.com/credbroker/credbroker/internal/cloud/stsxml"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
)

// This file answers AssumeRole with a placeholder session, of which the broker stores nothing. The session has the
// placeholder's key id, a token that names the role and the expiry, and a secret that is derived from that token.

const (
	// maxAssumeRoles bounds the sessions that one caller of a Credential can make the broker hold.
	maxAssumeRoles = 20
	// expiryGrace is for SDKs that use a session up to its last moment, by a clock of their own.
	expiryGrace = time.Minute
)

var _ provider.RoleSwitcher = (*minter)(nil)

// assumeRoles checks the listed roles, and that a call to assume one would reach the broker.
func (c checker) assumeRoles(first awsname.ARN, r reach) {
	spec := c.doc.Spec.AWS
	if len(spec.AssumeRoles) > maxAssumeRoles {
		c.errorf("assumeRoles", "has more than the limit of %d; split the Credential", maxAssumeRoles)
		return
	}
	for i, text := range spec.AssumeRoles {
		role, field := awsname.ParseARN(text), item("assumeRoles", i)
		switch {
		case !awsname.IsRole(text):
			c.errorf(field, notARole)
		case first.Partition != "" && role.Partition != first.Partition:
			c.errorf(field, "is outside the partition %s; give it a Credential of its own", first.Partition)
		case strings.EqualFold(text, spec.RevokerRoleARN):
			c.errorf(field, "is the revoker role, with which a caller could widen roleARN; remove it")
		case role.Account != first.Account && slices.ContainsFunc(spec.PolicyARNs, isCustomerManaged):
			c.errorf(field, "is in another account than policyARNs, which AWS refuses; use spec.aws.policy instead")
		}
	}
	if len(spec.AssumeRoles) > 0 {
		c.stsIsPaired(r)
	}
}

func isCustomerManaged(policyARN string) bool { return awsname.ParseARN(policyARN).Account != "aws" }

// stsIsPaired is needed since an agent answers only for paired hosts.
// Elsewhere the placeholder would reach AWS, which says only that it knows no such key.
func (c checker) stsIsPaired(r reach) {
	var paired []string                      // as a client would name them
	variants := map[string]awsname.Variant{} // of each region's first other endpoint
	for _, url := range slices.Backward(c.doc.Endpoints) {
		switch host := awsname.ParseHost(url.Host()); host.Service {
		case "sts":
			paired = append(paired, host.STS(host.Region))
		case "": // A proxy or an emulator may serve every API.
			return
		default:
			variants[host.Region] = host.Variant
		}
	}
	for _, region := range r.regions {
		variant, isKnown := variants[region]
		wanted := variant.STS(region)
		inRegion := func(url string) bool { return awsname.ParseHost(url).Region == region }
		switch {
		case paired == nil:
			c.errorf("assumeRoles", "needs STS to be paired, or no call of AssumeRole would reach the broker; "+
				"add %s to spec.endpoints", wanted)
			return
		case !slices.ContainsFunc(paired, inRegion), isKnown && !slices.Contains(paired, wanted):
			c.warnf("assumeRoles", "cannot be assumed by a client in %s, which AWS will "+
				"answer with InvalidClientTokenId; add %s to spec.endpoints", region, wanted)
		}
	}
}

// checkListed refuses a role that callers may not assume. Only the audit line has the role, a caller's text.
func (m *minter) checkListed(role string) error {
	spec := m.doc.Spec.AWS
	if role != "" && (role == spec.RoleARN || slices.Contains(spec.AssumeRoles, role)) {
		return nil
	}
	refusal := fault.New(fault.RequestNotAllowed,
		"Credential %q does not allow sts:AssumeRole for this role, which spec.aws.assumeRoles does not list",
		m.doc.Name)
	if awsname.IsRole(role) {
		return refusal.Because("spec.aws.assumeRoles does not list %s", role)
	}
	return refusal
}

// answerAssumeRole takes only the role and the duration from the request. The real session's
// external id, name and tags are the operator's, whatever the request says.
func (m *minter) answerAssumeRole(call *provider.Call, params url.Values) (provider.Operation, error) {
	operation := provider.Operation{Name: actions.AssumeRole}
	life, err := requestedLife(call, params)
	if err != nil {
		return operation, err
	}
	roleARN := params.Get("RoleArn")
	if err := m.checkListed(roleARN); err != nil {
		return operation, err
	}

	expires := time.Now().Add(life).UTC().Truncate(time.Second)
	token := placeholder.SessionToken(roleARN, expires)
	role, name := awsname.ParseARN(roleARN), sessionName(call.Grant)
	arn := fmt.Sprintf("arn:%s:sts::%s:assumed-role/%s/%s", role.Partition, role.Account, role.Name, name)
	operation.AnswerType = stsxml.ContentType
	operation.Answer = stsxml.Result("AssumeRole", "credbroker-"+rand.Text(), stsxml.Session{
		AccessKeyID:     call.Placeholder.KeyID(),
		SecretAccessKey: placeholderSecret(call.Placeholder, token).Reveal(),
		SessionToken:    token,
		Expiration:      expires,
		ARN:             arn,
		UserID:          "credbroker:" + name, // Only AWS knows the role's id.
	})
	return operation, nil
}

// requestedLife returns how long a placeholder session is to last. It refuses what such a session could not honour.
func requestedLife(call *provider.Call, params url.Values) (time.Duration, error) {
	switch {
	case call.Placeholder.IsZero():
		return 0, fault.New(fault.RequestNotAllowed,
			"sts:AssumeRole is answered only if it is signed with the placeholder; 'credctl placeholder' gives that")
	case call.Received.Get(sigv4.TokenHeader) != "": // Or a session could renew itself for ever.
		return 0, fault.New(fault.RequestNotAllowed,
			"a session cannot call sts:AssumeRole; sign that call with the placeholder itself")
	}
	for name := range params {
		if strings.HasPrefix(strings.ToLower(name), "policy") && params.Get(name) != "" {
			return 0, fault.New(fault.InvalidRequest,
				"the broker cannot narrow a session for a caller; put the policy in the Credential's spec.aws")
		}
	}
	seconds, err := strconv.ParseInt(cmp.Or(params.Get("DurationSeconds"), "3600"), 10, 32)
	life := time.Duration(seconds) * time.Second
	if err != nil || life < minTTL || life > maxTTL {
		return 0, fault.New(fault.InvalidRequest, "DurationSeconds must be from 900 to 43200")
	}
	return life, nil
}

// SwitchRole reads the token of a placeholder session. The role must still be listed.
func (m *minter) SwitchRole(verified http.Header) (string, provider.Minter, error) {
	token := verified.Get(sigv4.TokenHeader)
	if token == "" {
		return "", nil, nil
	}
	role, expires := placeholder.ParseSessionToken(token)
	if time.Since(expires) > expiryGrace {
		return "", nil, fault.New(fault.InvalidRequest, "the session has expired; call sts:AssumeRole again")
	}
	if err := m.checkListed(role); err != nil {
		return "", nil, err
	}
	if role == m.roleARN {
		return "", nil, nil
	}
	other := *m
	other.roleARN = role
	return role, &other, nil
}
