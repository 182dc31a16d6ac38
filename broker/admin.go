package broker

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/revocation"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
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
		scope, err := call.state.Policy.Scope(call.caller, verb)
		if err != nil {
			return result, err
		}
		return serve(scope, line)
	})
}

// Verbs returns what Operator documents let the caller do.
func (b *Broker) Verbs(call *Call) ([]string, error) {
	return recorded(b, call, func(*audit.Entry) ([]string, error) {
		return slices.DeleteFunc(config.Verbs(), func(verb string) bool {
			_, err := call.state.Policy.Scope(call.caller, verb)
			return err != nil
		}), nil
	})
}

// Explain says what Issue would decide, and why.
func (b *Broker) Explain(call *Call, q authz.Question) (authz.Explanation, error) {
	return operated(b, call, config.VerbRead, func(scope authz.Scope, line *audit.Entry) (authz.Explanation, error) {
		describe(line, q.Ref, nil)
		explanation, err := call.state.Policy.Explain(&scope, q)
		line.Detail = fmt.Sprintf("asked about %q of Issuer %q", q.Subject, q.Issuer)
		if err != nil || explanation.Reason != "" {
			return explanation, err
		}
		doc := call.state.Entry(explanation.Credential).Doc
		if s := b.revocations.Latest().Suspension(doc, q.Issuer, q.Subject); s != nil {
			explanation.Reason, explanation.Fix = fault.Suspended, "run 'credctl resume' with that selector"
			explanation.Rule += ", but " + revocation.Describe(s)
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
	Warnings         []string
	StoreError       string
	Suspensions      []store.Suspension
}

// CredentialStatus is what one replica has seen of a Credential.
type CredentialStatus struct {
	Credential               *config.Credential
	RootVersion, SourceError string
	RootChangedAt            time.Time // zero if the source does not tell
	Suspended                bool
	MintedAt                 time.Time
	MintedWith, MintError    string
	Warnings                 []string
}

// Status reports on the configuration, and on a page of the operator's Credentials.
func (b *Broker) Status(call *Call, page Page) (Status, error) { return b.status(call, page, false) }

// Failures is Status without the suspensions, and with only the Credentials whose source or latest mint has failed.
// It looks at no more Credentials than a page of Status can, so a page may be empty and still have a next one.
func (b *Broker) Failures(call *Call, page Page) (Status, error) { return b.status(call, page, true) }

func (b *Broker) status(call *Call, page Page, failingOnly bool) (Status, error) {
	return operated(b, call, config.VerbRead, func(scope authz.Scope, _ *audit.Entry) (Status, error) {
		size, err := page.size()
		if err != nil {
			return Status{}, err
		}
		status := Status{Loaded: call.state.Loaded}
		if errs := b.documents.Refused(); errs != nil && scope.All() {
			status.ConfigErrors = snapshot.FirstProblems(errs)
		} else if errs != nil {
			status.ConfigErrors = []string{"the last reload was refused; an operator of all tenants can see why"}
		}
		if scope.All() {
			status.InvalidResources = snapshot.FirstProblems(slices.Concat(b.templates.Failures(), call.state.Invalid()))
		}
		if scope.All() && !failingOnly { // A fleet may be empty for a good reason.
			status.Warnings = snapshot.FirstProblems(b.templates.Unused())
		}
		if err := b.storeStatus.Err(); err != nil && scope.All() {
			status.StoreError = err.Error()
		} else if err != nil {
			status.StoreError = storestatus.Unavailable(err).Message
		}
		if page.Token == "" && !failingOnly {
			status.Suspensions = b.revocations.Latest().SuspensionsFor(call.state, scope)
		}
		seen, last := 0, ""
		for entry := range call.state.Entries(page.Token) {
			if !scope.Has(entry.Doc.Tenant) {
				continue
			}
			if len(status.Credentials) == size || seen == maxPageSize {
				status.NextPage = last
				break
			}
			seen, last = seen+1, entry.Doc.Name
			found := b.credentialStatus(call.state, entry, scope)
			if !failingOnly || found.SourceError != "" || found.MintError != "" {
				status.Credentials = append(status.Credentials, found)
			}
		}
		b.addBadSecrets(&status, scope, page.Token, size)
		return status, nil
	})
}

// credentialStatus reads the source afresh, since an operator asks just after changing it.
func (b *Broker) credentialStatus(state *snapshot.State, e *snapshot.Entry, scope authz.Scope) CredentialStatus {
	keys, sourceErr := e.Root.Read(b.tasks.Context())
	mints := e.Health.Mints()
	status := CredentialStatus{
		Credential: e.Doc, RootVersion: keys.Version.String(), MintedAt: mints.At, MintedWith: mints.RootVersion,
		Suspended:     e.Doc.Spec.Suspended || b.revocations.Latest().Suspension(e.Doc, "", "") != nil,
		RootChangedAt: keys.ChangedAt,
	}
	if sourceErr != nil {
		status.SourceError = fault.From(sourceErr).Cause()
	}
	if mints.Failure != nil {
		status.MintError = mints.Failure.Cause()
	}
	for _, p := range state.Warnings(e) {
		if p.Field == "spec.callers" && !scope.All() { // This warning names another tenant's Credential.
			p.Message = "a caller also serves another tenant; give each tenant its own caller"
		} else if p.Field == "spec.from" && !scope.All() { // So does this one.
			p.Message = "the root is also another tenant's; give each tenant its own cloud account"
		}
		status.Warnings = append(status.Warnings, p.Field+": "+p.Message)
	}
	if keys.Warning != nil && sourceErr == nil {
		status.Warnings = append(status.Warnings, keys.Warning.Error())
	}
	status.Warnings = append(status.Warnings, keys.Unused...)
	if mints.Warning != "" {
		status.Warnings = append(status.Warnings, mints.Warning)
	}
	return status
}
