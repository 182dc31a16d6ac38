package openstack

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
)

var (
	unavailable = fault.New(fault.UpstreamUnavailable,
		"Keystone is unreachable, failing or throttling; try again").Retry(time.Second)
	refused = fault.New(fault.UpstreamRefused,
		"Keystone gave no token that may be used; an operator can see why with 'credctl probe'")
)

var requestIDForm = regexp.MustCompile(`^req-[0-9a-f-]{36}$`)

// A step is one kind of call to Keystone, with what to do if it is refused.
type step struct{ what, hint string }

var (
	passwordLogin = step{
		"the password's login",
		"check the user, its password and domain, and that it is enabled and has a role in the project",
	}
	rootLogin = step{
		"the application credential's login",
		"check its id (or its name and user) and its secret, and that it has not expired or been deleted",
	}
	leaseLogin = step{
		"the new application credential's login",
		"check that application_credential is among Keystone's [auth] methods",
	}
	creating = step{
		"creating an application credential",
		"check that the user has spec.openstack.roles in the project, the accessRules, and that it may create more " +
			"application credentials",
	}
	listing  = step{"listing application credentials", "check that Keystone's policy lets the user list its own"}
	deleting = step{
		"deleting an application credential",
		"check that the root is still the user who made it, and may delete its own",
	}
	revoking = step{"revoking a token", "check that Keystone's policy lets the user revoke its own"}
)

// explain turns gophercloud's error into ours. It takes no text from a reply,
// which could quote the root in an encoding that no mask would find.
func (s step) explain(err error) error {
	if reply, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err); ok {
		said := fmt.Sprintf("Keystone answered %s with HTTP %d", s.what, reply.Actual)
		if id := reply.ResponseHeader.Get("X-Openstack-Request-Id"); requestIDForm.MatchString(id) {
			said += " (" + id + " in its log)"
		}
		switch status := reply.Actual; {
		case outbound.Transient(status), status == http.StatusConflict:
			return unavailable.Because("%s", said)
		case status == http.StatusUnauthorized && (s == passwordLogin || s == rootLogin):
			return provider.LoginRefused(refused.Because("%s; %s", said, s.hint))
		case status < 400, status == http.StatusNotFound, status == http.StatusMethodNotAllowed:
			return refused.Because("%s; check spec.openstack.authURL, and %s", said, s.hint)
		}
		return refused.Because("%s; %s", said, s.hint)
	}
	if errors.Is(err, outbound.ErrRedirect) {
		return refused.Because("%v; set spec.openstack.authURL to the final URL", outbound.ErrRedirect)
	}
	return unavailable.Because("%s failed: %s", s.what, noReply.Why(err))
}

var noReply = provider.NoReply{
	IfUntrusted: "check spec.caBundle",
	IfSlow:      "Keystone did not answer in time; if it is only slow, raise --cloud-timeout",
	Otherwise:   "the reply broke off, is not Keystone's, or is over 1 MiB; check spec.openstack.authURL",
}
