package placeholder

import (
	"crypto/rand"
	"regexp"
)

// loginToken matches a Secret, and what NewLoginToken may have put after it.
var loginToken = regexp.MustCompile(`^([a-z0-9]+)(?:\.([A-Z2-7]{26}))?$`)

// NewLoginToken returns the session that a login with a Secret gets: the Secret, a dot, and a random name for this
// one login. So nobody need remember it, and the broker can still tell the logins of one placeholder apart.
func NewLoginToken(secret string) string { return secret + "." + rand.Text()[:26] }

// VerifyLoginToken reports whether a text is the Secret, alone or as NewLoginToken returns it.
// The login's name is empty for the Secret alone.
func (p Placeholder) VerifyLoginToken(text string) (login string, ok bool) {
	parts := loginToken.FindStringSubmatch(text)
	if parts == nil || !p.HasSecret(parts[1]) {
		return "", false
	}
	return parts[2], true
}
