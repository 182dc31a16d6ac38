package broker

import (
	"slices"
	"strings"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/ref"
)

// addBadSecrets gives each Secret that yields no Credential a row in a page of the status, where its name belongs.
// The page holds the names after a token, and at most size rows, unless the last rows share a name.
func (b *Broker) addBadSecrets(status *Status, scope authz.Scope, token string, size int) {
	rows := status.Credentials
	for _, bad := range b.templates.BadSecrets() {
		isOnPage := bad.Name > token && (status.NextPage == "" || bad.Name <= status.NextPage)
		mayBeSeen := scope.All() || bad.Tenant != "" && scope.Has(bad.Tenant)
		if bad.InForce || !isOnPage || !mayBeSeen { // One that is in force has its Credential's row.
			continue
		}
		row := CredentialStatus{SourceError: bad.OwnCause, Credential: &config.Credential{
			Origin: config.Origin{Name: bad.Name}, Tenant: bad.Tenant,
			Source: ref.Ref{Kind: ref.Secret, Namespace: bad.Namespace, Name: bad.Name},
		}}
		if scope.All() {
			row.SourceError = bad.Cause
		}
		rows = append(rows, row)
	}
	slices.SortStableFunc(rows, func(a, b CredentialStatus) int {
		return strings.Compare(a.Credential.Name, b.Credential.Name)
	})
	for size < len(rows) && rows[size].Credential.Name == rows[size-1].Credential.Name {
		size++
	}
	if size < len(rows) {
		rows, status.NextPage = rows[:size], rows[size-1].Credential.Name
	}
	status.Credentials = rows
}
