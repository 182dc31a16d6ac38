package placeholder

import (
	"testing"

	"github.com/credbroker/credbroker/internal/secret"
)

func TestALoginTokenOpensOnlyItsOwnUser(t *testing.T) {
	first := New(secret.New("key"), "acme", "acme", 1)
	for user, other := range map[Placeholder]Placeholder{first: first.Second(), first.Second(): first} {
		password := user.Secret().Reveal()
		token := NewLoginToken(password)
		login, ok := user.VerifyLoginToken(token)
		if !ok || password+"."+login != token || token == NewLoginToken(password) {
			t.Errorf("%s is the login %q: %v", token, login, ok)
		}
		if id, _ := Find(token); id != first.ID() || !HoldsSecret(token) || IsSecond(token) != (user != first) {
			t.Errorf("%s is not recognized", token)
		}
		for _, wrong := range []string{"", password + ".", token + "A", password[1:], other.Secret().Reveal()} {
			if _, ok := user.VerifyLoginToken(wrong); ok {
				t.Errorf("%q passes for %s", wrong, password)
			}
		}
	}
}
