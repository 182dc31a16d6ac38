package resolve

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/internal/providerspec"
)

type azure struct{ generic }

// directoryName matches an Entra tenant's id or domain. The controller takes a URL there for the place to log in at.
var directoryName = regexp.MustCompile(`^\w[\w.-]*$`)

func (azure) agrees(r *resolver, f *providerspec.Field) bool {
	stated := r.Credential.Spec.Azure.SubscriptionID
	switch {
	case f.Role == providerspec.Directory: // The broker logs in at its own, whichever one is named.
		authority := r.Credential.Spec.Azure.Authority().String()
		return directoryName.MatchString(strings.TrimPrefix(f.Text.Reveal(), authority+"/"))
	case f.Role != providerspec.Subscription:
		return false
	case r.Unmodified: // Neither the agent nor the relay looks at the subscription.
		return true
	case stated != "":
		return strings.EqualFold(f.Text.Reveal(), stated)
	}
	r.pending = append(r.pending, *f)
	return true
}

func (azure) described(description []byte) map[providerspec.Role][]string {
	var body struct{ SubscriptionID string }
	_ = json.Unmarshal(description, &body) // What cannot be read confirms nothing.
	return map[providerspec.Role][]string{
		providerspec.Subscription: {strings.ToLower(body.SubscriptionID), strings.ToUpper(body.SubscriptionID)},
	}
}
