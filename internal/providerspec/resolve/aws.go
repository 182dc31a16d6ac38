package resolve

import (
	"cmp"
	"slices"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
)

type aws struct{ generic }

func (a aws) choose(r *resolver, listed []*config.Credential) (*config.Credential, *fault.Error) {
	role := r.field(providerspec.RoleARN)
	fits := func(doc *config.Credential) bool {
		return r.serves(doc) && (role.Text.Empty() || r.hasRole(doc, role.Text.Reveal()))
	}
	listed = slices.DeleteFunc(listed, func(doc *config.Credential) bool { return !fits(doc) })
	if region := r.field(providerspec.Region).Text; !region.Empty() {
		listed = inRegion(listed, region.Reveal())
	}
	if role.Text.Empty() {
		return a.generic.choose(r, listed)
	}
	return only(role, "is the role of", listed, fits)
}

// hasRole reports whether a Machine may name a role. A role of assumeRoles takes a call of AssumeRole with the
// placeholder, which only an unmodified controller makes, and only if no preset hands it a session instead.
func (r *resolver) hasRole(doc *config.Credential, role string) bool {
	assumes := r.Intercepted || r.Unmodified && r.Caller.OnlyRelayed(doc)
	return assumes && slices.Contains(doc.Spec.AWS.AssumeRoles, role) || role == doc.Spec.AWS.RoleARN
}

// inRegion keeps the Credentials that pair the Machine's region, as the agent does.
// If none does, it keeps one, so that the refusal is about the region.
func inRegion(docs []*config.Credential, region string) []*config.Credential {
	var usual, others []*config.Credential
	for _, doc := range docs {
		switch url, paired := ec2In(doc, region); {
		case paired && url.String() == awsname.EC2(region):
			usual = append(usual, doc)
		case paired:
			others = append(others, doc)
		}
	}
	switch {
	case usual != nil:
		return usual
	case others != nil:
		return others
	}
	return docs[:min(1, len(docs))]
}

// ec2In returns a Credential's EC2 endpoint in a region, or in any if region is empty. It is a FIPS
// or dual-stack one only if there is no other, since a Machine does not say which the controller calls.
func ec2In(doc *config.Credential, region string) (found endpoint.URL, paired bool) {
	for _, url := range doc.Endpoints {
		in := cmp.Or(region, awsname.ParseHost(url.Host()).Region)
		if url.String() == awsname.EC2(in) {
			return url, true
		}
		if !paired && awsname.IsEC2(url.String(), in) {
			found, paired = url, true
		}
	}
	return found, paired
}

func (aws) agrees(r *resolver, f *providerspec.Field) bool {
	text, spec := f.Text.Reveal(), r.Credential.Spec.AWS
	switch f.Role {
	case providerspec.Region:
		_, paired := ec2In(r.Credential, text)
		return awsname.IsRegion(text) && paired
	case providerspec.RoleARN:
		return r.hasRole(r.Credential, text)
	case providerspec.ExternalID:
		return text == spec.ExternalID || r.Unmodified // The agent ignores it.
	default:
		return false
	}
}

func (aws) steer(r *resolver) *fault.Error {
	assumes := !r.field(providerspec.RoleARN).Text.Empty()
	// The session is the role's already, and could not assume it again.
	r.set(providerspec.RoleARN, "")
	r.set(providerspec.ExternalID, "")
	f := r.field(providerspec.Region)
	if r.Unmodified && f.Text.Empty() {
		return f.Refuse(fault.SpecRefused, "is empty, and the controller demands one")
	}
	if url, paired := ec2In(r.Credential, f.Text.Reveal()); paired {
		host := awsname.ParseHost(url.Host())
		r.Endpoint = url
		r.spec.Set(f, host.Region)
		if assumes && r.Intercepted {
			return checkSTS(r, host)
		}
		return nil
	}
	return f.Refuse(fault.EndpointNotPaired,
		"is empty, and Credential %q pairs no https://ec2.REGION.amazonaws.com to take it from", r.Credential.Name)
}

// checkSTS is for a controller that calls AssumeRole with its placeholder.
func checkSTS(r *resolver, ec2 awsname.Host) *fault.Error {
	sts, _ := endpoint.Parse(ec2.STS(ec2.Region)) // The region and the variant are a paired endpoint's.
	if slices.Contains(r.Credential.Endpoints, sts) {
		return nil
	}
	return r.field(providerspec.RoleARN).Refuse(fault.EndpointNotPaired,
		"makes the controller call %s, which Credential %q does not pair; %s until it does",
		sts, r.Credential.Name, stuck)
}

// forgetUnused goes by the key's id, since nothing marks the secret of a placeholder.
func (aws) forgetUnused(r *resolver) {
	if r.Intercepted && isPlaceholder(r.field(providerspec.Identifier)) {
		r.set(providerspec.Secret, "")
	}
}

func (aws) checkOwnBehindAgent(r *resolver, own *providerspec.Field) *fault.Error {
	if r.Intercepted {
		return nil
	}
	return own.Refuse(fault.SpecRefused,
		"is the tenant's own, and the agent refuses to assume a role for those keys (FOREIGN_KEYS); %s", stuck)
}
