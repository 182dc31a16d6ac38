package resolve

import (
	"encoding/json"
	"strings"

	"github.com/credbroker/credbroker/internal/providerspec"
)

type azure struct{ generic }

func (azure) agrees(r *resolver, f *providerspec.Field) bool {
	stated := r.Credential.Spec.Azure.SubscriptionID
	switch {
	case f.Role != providerspec.Subscription:
		return false
	case r.Unmodified: // The agent never sees the subscription.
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
