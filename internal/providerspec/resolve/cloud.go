package resolve

import (
	"github.com/credbroker/credbroker/internal/cloud/knownapi"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
)

// A cloud is the steps in which the resolver may treat one provider's Credentials differently.
type cloud interface {
	// serves reports whether a Credential of this provider is fit for the spec.
	serves(*resolver, *config.Credential) bool
	// choose picks one of the caller's Credentials for a spec that has no env-ref.
	choose(r *resolver, listed []*config.Credential) (*config.Credential, *fault.Error)
	// agrees reports whether a field that steers the connection agrees with the chosen Credential.
	agrees(*resolver, *providerspec.Field) bool
	// steer sets the plan's endpoint, and writes it into the spec.
	steer(*resolver) *fault.Error
	// described returns the values that a session's description confirms, for each role.
	described(description []byte) map[providerspec.Role][]string
	// forgetUnused empties the credential's fields that an unmodified controller would not use as the tenant's own.
	forgetUnused(*resolver)
	// checkOwnBehindAgent refuses a tenant's own credential that would not work behind the agent.
	checkOwnBehindAgent(r *resolver, own *providerspec.Field) *fault.Error
	// relayedByPresets reports whether the agent's presets relay calls even where a session could be handed out.
	relayedByPresets() bool
}

// clouds is keyed by the provider's field in a Credential. A provider needs an entry only where it
// differs from generic.
var clouds = map[string]cloud{
	"aws": aws{}, "openstack": openStack{}, "azure": azure{}, "gcp": gcp{},
	"http": apiToken{}, "kubevirt": kubeVirt{},
	"nutanix": nutanix{}, "vcd": byURL{suffix: "/api"}, "vsphere": byURL{},
}

func cloudOf(provider string) cloud {
	if c, ok := clouds[provider]; ok {
		return c
	}
	return generic{}
}

// generic goes by the roles of the spec's fields alone.
type generic struct{}

func (generic) serves(*resolver, *config.Credential) bool { return true }

func (generic) choose(r *resolver, listed []*config.Credential) (*config.Credential, *fault.Error) {
	doc, denial := only(r.spec.Fields[0], "is empty, and for "+r.spec.Provider.Name+" there is", listed, r.serves)
	return doc, r.unserved(denial)
}

// agrees says no to every role that it does not know.
func (generic) agrees(r *resolver, f *providerspec.Field) bool {
	if f.Role == providerspec.Server || f.Role == providerspec.Port {
		_, paired := r.server(f)
		return paired
	}
	return isOff(f)
}

func (generic) steer(r *resolver) *fault.Error {
	if r.field(providerspec.Server) != nil {
		return r.steerServer()
	}
	url, paired := r.api(r.Credential)
	if !paired && r.Unmodified {
		return r.spec.Fields[0].Refuse(fault.EndpointNotPaired,
			"is empty, so the controller calls %s, which Credential %q does not pair", r.spec.Provider.API, r.Credential.Name)
	}
	r.Endpoint = url
	return nil
}

func (generic) described([]byte) map[providerspec.Role][]string { return nil }

func (generic) forgetUnused(*resolver) {}

func (generic) checkOwnBehindAgent(*resolver, *providerspec.Field) *fault.Error { return nil }

func (generic) relayedByPresets() bool { return false }

// apiToken Credentials serve many providers. The variable or the endpoints say which.
type apiToken struct{ generic }

func (apiToken) serves(r *resolver, doc *config.Credential) bool {
	_, paired := r.api(doc)
	env := doc.Spec.HTTP.Env
	isRead := env == r.field(providerspec.Secret).Variable || env != "" && env == r.spec.Provider.OldVariable
	return isRead || paired && !r.behindPreset()
}

// steer refuses a Credential whose placeholder the controller's client would reject for its shape.
func (a apiToken) steer(r *resolver) *fault.Error {
	api := knownapi.Named(r.spec.Provider.Name)
	if r.Intercepted && api != nil && api.KeyPair && r.Credential.Spec.HTTP.API != api.Name {
		return r.spec.Fields[0].Refuse(fault.SpecRefused,
			"is empty, and the controller rejects the shape of the placeholder of Credential %q; set spec.http.api to %s",
			r.Credential.Name, api.Name)
	}
	return a.generic.steer(r)
}
