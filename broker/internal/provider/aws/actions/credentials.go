package actions

import (
	_ "embed"
	"slices"
	"strings"
	"sync"

	"github.com/credbroker/credbroker/internal/fault"
)

//go:embed credentials.txt
var credentialsTable string

// credentialCalls make or show a credential, which would work without the broker and outlast a suspension.
// They are listed under their service's name in lower case.
var credentialCalls = sync.OnceValue(func() map[string]list {
	calls := map[string]list{}
	for _, row := range rows(credentialsTable) {
		service := strings.ToLower(row[0])
		for _, operation := range row[1:] {
			calls[service] = append(calls[service], service+":"+operation)
		}
	}
	return calls
})

// stsReads are the calls of STS that return no credential. Whatever AWS adds to STS is taken to return one.
var stsReads = list{getCallerIdentity, "sts:GetAccessKeyInfo", "sts:DecodeAuthorizationMessage"}

func isCredentialCall(action string) bool {
	service, _, _ := strings.Cut(action, ":")
	return credentialCalls()[strings.ToLower(service)].has(action) && !stsReads.has(action)
}

func hasCredentialCalls(service string) bool {
	return credentialCalls()[strings.ToLower(service)] != nil
}

// parameterReads show a secret if they ask for decryption. Without it, controllers use them to find images.
var parameterReads = list{"ssm:GetParameter*"}

func checkCredentials(c *call) error {
	if isCredentialCall(c.Name) {
		return fault.New(fault.RequestNotAllowed,
			"%s makes or shows a credential, so the broker never relays it; no setting allows it", c.Name)
	}
	if !parameterReads.has(c.Name) {
		return nil
	}
	fields, ok := c.fields()
	decrypts := func(f field) bool { return f.name == "withdecryption" && f.value != "false" }
	if !ok || slices.ContainsFunc(fields, decrypts) {
		return fault.New(fault.RequestNotAllowed,
			"%s with decryption shows a credential, so the broker never relays it; leave WithDecryption out", c.Name)
	}
	return nil
}
