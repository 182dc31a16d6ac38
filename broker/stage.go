package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	maxMachineName = 253
	stageTimeout   = time.Minute
)

// A BootEndpoint is where machines reach [Broker.Fetch].
type BootEndpoint struct {
	URL string
	// CA returns what vouches for the URL at present.
	CA func() ([]byte, error)
}

// A StageRequest is one machine's boot data.
type StageRequest struct {
	Bootstrap, Machine, Storage string
	Data                        []byte
	Files                       []SecretFile
}

// A Stub is the user data for what was staged.
type Stub struct {
	UserData            []byte
	Format, Storage, ID string
	Expires             time.Time
	Warnings            []string
}

// A staging is a request on its way into a storage.
type staging struct {
	doc    *config.Bootstrap
	data   bootstrap.Data
	files  []bootstrap.File
	record store.Staged
}

// Stage stores boot data, and returns a stub that fetches it. The endpoint is nil if the server has none.
func (b *Broker) Stage(ctx context.Context, call *Call, req StageRequest, boot *BootEndpoint) (Stub, error) {
	ctx, cancel := withOwnTimeout(ctx, stageTimeout)
	defer cancel()
	var s staging
	stub, err := recorded(b, call, func(line *audit.Entry) (stub Stub, err error) {
		if s.doc, err = b.bootstrapOf(call, req.Bootstrap, req.Machine, line); err != nil {
			return Stub{}, err
		} else if err := b.checkBootSuspension(s.doc.Tenant, call.caller.Issuer(), call.caller.Subject()); err != nil {
			return Stub{}, err
		} else if line.Storage, err = chooseStorage(s.doc, req.Storage); err != nil {
			return Stub{}, err
		} else if s.data, err = bootstrap.Parse(req.Data); err != nil {
			return Stub{}, err
		} else if line.Storage == config.StoragePassthrough {
			return passThrough(req, s.data)
		} else if s.files, err = b.secretFiles(ctx, call.state, s.doc, req.Files, line); err != nil {
			return Stub{}, err
		}
		now := time.Now()
		s.record = store.Staged{
			ID: strings.ToLower(rand.Text()), Tenant: s.doc.Tenant, Machine: req.Machine, Issuer: call.caller.Issuer(), Subject: call.caller.Subject(),
			Storage: line.Storage, Created: now, Expires: now.Add(s.doc.TTL), RetryMillis: s.doc.RetryWindow.Milliseconds(),
		}
		stub = Stub{Format: s.data.Format(), Storage: line.Storage, ID: s.record.ID}
		if line.Storage == config.StorageBroker {
			stub.UserData, err = b.stageHere(ctx, &s, boot)
		} else {
			stub.UserData, err = b.stageAtAWS(ctx, call.state, &s)
		}
		stub.Expires, line.StagedID, line.Expiry = s.record.Expires, s.record.ID, s.record.Expires
		return stub, err
	})
	if err != nil && s.record.ID != "" { // Nobody has the stub. If this fails too, the sweeper will find the rest.
		cleanUp, cancel := context.WithTimeout(b.life, denyTimeout)
		defer cancel()
		_ = b.removeStaged(cleanUp, s.record)
	}
	return stub, err
}

func (b *Broker) bootstrapOf(call *Call, name, machine string, line *audit.Entry) (*config.Bootstrap, error) {
	doc, err := call.state.policy.Bootstrap(call.caller, name)
	if err != nil {
		return nil, err
	}
	line.Tenant, line.Reference = doc.Tenant, doc.Name
	if machine == "" {
		return nil, fault.New(fault.InvalidRequest, "the machine's name is empty")
	} else if err := checkText("machine's name", machine, maxMachineName); err != nil {
		return nil, err
	}
	line.Machine = machine
	return doc, nil
}

func (b *Broker) checkBootSuspension(tenant, issuer, subject string) error {
	c, err := b.controls()
	if err != nil {
		return err
	} else if s := c.match(target{tenant, "", "", issuer, subject, tenant}); s != nil {
		return fault.New(fault.Suspended, "an operator has suspended this tenant or caller").Because("%s has suspended %s", s.Operator, Selector{Selector: s.Selector})
	}
	return nil
}

func chooseStorage(doc *config.Bootstrap, asked string) (string, error) {
	storage := config.Storage(strings.TrimSpace(asked))
	switch protects := slices.IndexFunc(doc.Storages, func(s string) bool { return s != config.StoragePassthrough }); {
	case strings.TrimSpace(asked) != "" && storage == "":
		return "", fault.New(fault.InvalidRequest, "the storage must be %s", config.StorageNames)
	case storage == "" && !slices.Contains(doc.Storages, config.StorageBroker) && protects >= 0:
		return doc.Storages[protects], nil
	case !slices.Contains(doc.Storages, cmp.Or(storage, config.StorageBroker)):
		return "", fault.New(fault.RequestNotAllowed, "Bootstrap %q allows only the storage %s; ask for that by name", doc.Name, strings.Join(doc.Storages, ", "))
	}
	return cmp.Or(storage, config.StorageBroker), nil
}

func passThrough(req StageRequest, data bootstrap.Data) (Stub, error) {
	if len(req.Files) > 0 {
		return Stub{}, fault.New(fault.RequestNotAllowed, "%s takes no Secret; leave the files out, or choose another storage", config.StoragePassthrough)
	}
	return Stub{
		UserData: req.Data, Format: data.Format(), Storage: config.StoragePassthrough,
		Warnings: []string{"the boot data is not protected: for the machine's whole life, any process on it and anyone who can read the cloud account can read it"},
	}, bootstrap.Fit("the boot data", req.Data)
}

func (b *Broker) stageHere(ctx context.Context, s *staging, boot *BootEndpoint) ([]byte, error) {
	if boot == nil {
		return nil, fault.New(fault.SourceUnavailable, "the broker has no boot endpoint; start it with --bootstrap-listen and --bootstrap-url")
	}
	content, err := s.data.With(s.files)
	if err != nil {
		return nil, err
	}
	ticket := bootstrap.NewTicket()
	ca, caErr := boot.CA()
	sealed, err := ticket.Seal(s.record.ID, content)
	if err := errors.Join(caErr, err); err != nil {
		return nil, err
	}
	stub := s.data.Stub(bootstrap.Source{URL: boot.URL, Ticket: ticket.Value, CA: ca}, content)
	if err := bootstrap.Fit("the stub, with the boot endpoint's CA,", stub); err != nil {
		return nil, err
	}
	s.record.TicketHash = ticket.Hash()
	return stub, b.addStaged(ctx, s, sealed)
}

func (b *Broker) addStaged(ctx context.Context, s *staging, sealed []byte) error {
	most := s.doc.MaxStaged
	err := b.bootQuota.reserve(ctx, s.doc.Tenant, bootRecordLimit(most))
	if err == nil {
		err = b.store.Stage(ctx, &s.record, sealed, most)
	}
	const fix = "release some, or wait until they expire"
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrFull):
		return fault.New(fault.RateLimited, "the tenant is at its limit of %d staged machines (spec.maxStaged); %s", most, fix)
	case errors.Is(err, store.ErrTooLarge):
		return fault.New(fault.RateLimited, "the tenant is at its limit of %d MiB of staged boot data; %s", store.MaxSealed(most)>>20, fix)
	case errors.Is(err, errOverQuota):
		return fault.New(fault.RateLimited, "the tenant is at its limit of %d stagings whose data is not removed yet; "+
			"release some, or see the broker's log for why their storage refuses", bootRecordLimit(most))
	default:
		return storeFailure(ctx, err)
	}
}
