package server

import (
	"testing"

	"github.com/credbroker/credbroker/internal/providers"
)

func TestExactlyTheProvidersThatAreHandedOutHaveAMessage(t *testing.T) {
	for _, p := range providers.Served() {
		if has := messages[p.SpecField].setSession != nil; has != p.HandedOut {
			t.Errorf("%s: the table of providers says handed out is %v, but a message for its session is %v", p.Name, p.HandedOut, has)
		}
	}
}
