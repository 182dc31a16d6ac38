package broker

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

const maxPageSize = 1000

// A Page asks for part of a list. The zero Page is the first.
type Page struct {
	Size  int
	Token string
}

func (p Page) size() (int, error) {
	if p.Size < 0 {
		return 0, fault.New(fault.InvalidRequest, "the page size is negative; give 1 to %d, or leave it out", maxPageSize)
	}
	return min(cmp.Or(p.Size, maxPageSize), maxPageSize), nil
}

// operated is recorded, for a call that needs an Operator's verb.
func operated[T any](b *Broker, call *Call, verb string, serve func(authz.Scope, *audit.Entry) (T, error)) (T, error) {
	return recorded(b, call, func(line *audit.Entry) (result T, err error) {
		scope, err := call.state.policy.Scope(call.caller, verb)
		if err != nil {
			return result, err
		}
		return serve(scope, line)
	})
}

// Verbs returns what Operator documents let the caller do.
func (b *Broker) Verbs(call *Call) ([]string, error) {
	return recorded(b, call, func(*audit.Entry) ([]string, error) {
		return slices.DeleteFunc([]string{config.VerbRead, config.VerbRevoke}, func(verb string) bool {
			_, err := call.state.policy.Scope(call.caller, verb)
			return err != nil
		}), nil
	})
}

// Explain says what Issue would decide, and why.
func (b *Broker) Explain(call *Call, q authz.Question) (authz.Explanation, error) {
	return operated(b, call, config.VerbRead, func(scope authz.Scope, line *audit.Entry) (authz.Explanation, error) {
		describe(line, q.Ref, nil)
		explanation, err := call.state.policy.Explain(&scope, q)
		line.Detail = fmt.Sprintf("asked about %q of Issuer %q", q.Subject, q.Issuer)
		if err != nil || explanation.Reason != "" {
			return explanation, err
		}
		doc := call.state.entries[explanation.Credential].doc
		if s := b.news.latest.Load().suspension(doc, q.Issuer, q.Subject); s != nil {
			explanation.Reason, explanation.Fix = fault.Suspended, "run 'credctl resume' with that selector"
			explanation.Rule += fmt.Sprintf(", but %s has suspended %s", s.Operator, Selector{Selector: s.Selector})
		}
		return explanation, nil
	})
}

// Status is the state of one replica.
type Status struct {
	Loaded           time.Time
	ConfigErrors     []string
	Credentials      []CredentialStatus
	NextPage         string
	InvalidResources []string
	StoreError       string
	Suspensions      []store.Suspension
}

// CredentialStatus is what one replica has seen of a Credential.
type CredentialStatus struct {
	Credential               *config.Credential
	RootVersion, SourceError string
	Suspended                bool
	MintedAt                 time.Time
	MintedWith, MintError    string
	Warnings                 []string
}

// Status reports on the configuration, and on a page of the operator's Credentials.
func (b *Broker) Status(call *Call, page Page) (Status, error) {
	return operated(b, call, config.VerbRead, func(scope authz.Scope, _ *audit.Entry) (Status, error) {
		size, err := page.size()
		if err != nil {
			return Status{}, err
		}
		status := Status{Loaded: call.state.loaded}
		if errs := b.refused.Load(); errs != nil && scope.All() {
			status.ConfigErrors = firstProblems(*errs)
		} else if errs != nil {
			status.ConfigErrors = []string{"the last reload was refused; an operator of all tenants can see why"}
		}
		if scope.All() {
			status.InvalidResources = firstProblems(call.state.invalid)
		}
		if err := b.storeErr(); err != nil && scope.All() {
			status.StoreError = err.Error()
		} else if err != nil {
			status.StoreError = storeAway.Message
		}
		if page.Token == "" {
			status.Suspensions = b.suspensionsFor(call.state, scope)
		}
		docs := call.state.set.Credentials
		for _, doc := range docs[sort.Search(len(docs), func(i int) bool { return docs[i].Name > page.Token }):] {
			if !scope.Has(doc.Tenant) {
				continue
			}
			if len(status.Credentials) == size {
				status.NextPage = status.Credentials[size-1].Credential.Name
				break
			}
			status.Credentials = append(status.Credentials, b.credentialStatus(call.state, call.state.entries[doc.Name], scope))
		}
		return status, nil
	})
}

func (b *Broker) credentialStatus(s *state, e *entry, scope authz.Scope) CredentialStatus {
	h := e.health
	h.mu.Lock()
	defer h.mu.Unlock()
	b.checkSource(e)
	status := CredentialStatus{Credential: e.doc, RootVersion: h.rootVersion.String(), MintedAt: h.mintedAt, MintedWith: h.mintedWith}
	status.Suspended = e.doc.Spec.Suspended || b.news.latest.Load().suspension(e.doc, "", "") != nil
	if h.sourceErr != nil {
		status.SourceError = fault.From(h.sourceErr).Cause()
	}
	if h.mintErr != nil {
		status.MintError = h.mintErr.Cause()
	}
	for _, p := range s.warnings[e.doc.Name] {
		if p.Field == "spec.callers" && !scope.All() { // This warning names another tenant's Credential.
			p.Message = "a caller also serves another tenant; give each tenant its own caller"
		}
		status.Warnings = append(status.Warnings, p.Field+": "+p.Message)
	}
	if h.wrongType != nil && h.sourceErr == nil {
		status.Warnings = append(status.Warnings, h.wrongType.Error())
	}
	if h.warning != "" {
		status.Warnings = append(status.Warnings, h.warning)
	}
	return status
}
