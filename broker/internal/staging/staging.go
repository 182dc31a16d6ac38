// Package staging keeps a machine's boot data out of its user data, where any process could read it.
//
// [Service.Stage] puts the data into a storage, and returns a small stub for the user data that fetches it.
// A storage is the broker's own database (database.go), or S3 or SSM (aws.go). Each staging has a record in
// the database, whatever its storage. By that record the data is removed when the machine is released or
// its time is over (remove.go). Machines fetch from the broker's database with a ticket (fetch.go).
//
// The broker also stages the user data of a launch that it relays (relayed.go), once for all its retries (launch.go).
// The cloud's replies then say when that data can go (outcome.go).
package staging

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/broker/internal/background"
	"github.com/credbroker/credbroker/broker/internal/placeholders"
	"github.com/credbroker/credbroker/broker/internal/quota"
	"github.com/credbroker/credbroker/broker/internal/record"
	"github.com/credbroker/credbroker/broker/internal/revocation"
	"github.com/credbroker/credbroker/broker/internal/roots"
	"github.com/credbroker/credbroker/broker/internal/sessions"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	maxMachineName = 253
	stageTimeout   = time.Minute
	cleanUpTimeout = 8 * time.Second
)

// An Endpoint is where machines fetch boot data from the broker.
type Endpoint struct {
	URL string
	// CA returns what vouches for the URL at present.
	CA func() ([]byte, error)
}

// A Request is one machine's boot data.
type Request struct {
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

// Options are what a Service works with.
type Options struct {
	Store *store.Store
	// Retention is how long a record is kept after its data has expired. Expired data is removed every SweepEvery.
	Retention, SweepEvery time.Duration

	Documents    *snapshot.Loader
	Placeholders *placeholders.Index
	Roots        *roots.Cache
	Sessions     *sessions.Cache
	Revocations  *revocation.Service
	Dial         outbound.DialFunc

	Recorder *record.Recorder
	Tasks    *background.Group
	Logger   *slog.Logger
	Metrics  promauto.Factory
}

// A Service stages, serves and removes boot data. It is safe for concurrent use.
type Service struct {
	opts  Options
	http  *http.Client
	quota *quota.Quota

	launches  *prometheus.CounterVec
	unfetched prometheus.Counter
}

// New returns a Service that removes no expired data until Run.
func New(opts Options) *Service {
	trim := func(ctx context.Context, t store.Trim) (int, int, error) { return store.TrimStaged(ctx, opts.Store, t) }
	s := &Service{opts: opts, http: outbound.Client(nil, opts.Dial), quota: quota.New(trim)}
	s.launches = opts.Metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "launches_total", Help: "Relayed launches with user data, by staged, retried, refused or passed_through.",
	}, []string{"result"})
	for _, result := range []string{staged, retried, refused, passedThrough} {
		s.launches.WithLabelValues(result) // An alert on a counter's increase misses the first one unless it starts at zero.
	}
	s.unfetched = opts.Metrics.NewCounter(prometheus.CounterOpts{
		Name: "boot_data_unfetched_total", Help: "Pieces of boot data that were removed after no machine had fetched them.",
	})
	return s
}

// A job is a request on its way into a storage.
type job struct {
	state  *snapshot.State
	doc    *config.Bootstrap
	data   bootstrap.Data
	files  []bootstrap.File
	record store.Staged
	// ticket is used only by the broker's own storage.
	ticket bootstrap.Ticket
}

func newRecord(doc *config.Bootstrap, call snapshot.Call, machine, storage string) store.Staged {
	now := time.Now()
	return store.Staged{
		ID: strings.ToLower(rand.Text()), Tenant: doc.Tenant, Machine: machine, Storage: storage,
		Issuer: call.Caller.Issuer(), Subject: call.Caller.Subject(),
		Created: now, Expires: now.Add(doc.TTL), RetryMillis: doc.RetryWindow.Milliseconds(),
	}
}

// describe says in an audit line which boot data it is about.
func describe(line *audit.Entry, r store.Staged) {
	line.Machine, line.StagedID, line.Storage = r.Machine, r.ID, r.Storage
	_, line.Instance, _ = strings.Cut(r.Launch.Instance, ":")
}

// cleanUpContext is for work that must go on though the caller has gone.
func (s *Service) cleanUpContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(s.opts.Tasks.Context(), cleanUpTimeout)
}

// A storage is somewhere that a machine can fetch its boot data from.
type storage interface {
	// prepare writes nothing yet. It may add a ticket's hash to the job's record, or shorten its life.
	prepare(context.Context, *job) (upload, error)
}

// An upload is boot data that is ready for its storage.
type upload struct {
	stub []byte
	// sealed is data that is stored along with the record.
	sealed []byte
	// write stores the data elsewhere, at place. Both are zero if there is sealed data.
	write func() error
	place string
}

// Stage stores boot data, and returns a stub that fetches it. The endpoint is nil if the server has none.
func (s *Service) Stage(ctx context.Context, call snapshot.Call, req Request, boot *Endpoint) (Stub, error) {
	ctx, cancel := storestatus.WithTimeout(ctx, stageTimeout)
	defer cancel()
	j := &job{state: call.State}
	stub, err := record.Do(s.opts.Recorder, call.Line, func(line *audit.Entry) (Stub, error) {
		if err := s.admit(call, req, j, line); err != nil {
			return Stub{}, err
		}
		if line.Storage == config.StoragePassthrough {
			return passThrough(req, j.data)
		}
		files, err := s.secretFiles(ctx, j, req.Files, line)
		if err != nil {
			return Stub{}, err
		}
		j.files, j.ticket = files, bootstrap.NewTicket()
		j.record = newRecord(j.doc, call, req.Machine, line.Storage)
		userData, err := s.put(ctx, j, s.storage(line.Storage, boot))
		line.StagedID, line.Expiry = j.record.ID, j.record.Expires
		return Stub{
			UserData: userData, Format: j.data.Format(), Storage: line.Storage, ID: j.record.ID, Expires: j.record.Expires,
		}, err
	})
	if err != nil && j.record.ID != "" { // Nobody has the stub. If this fails too, the sweeper will find the rest.
		cleanUp, cancel := s.cleanUpContext()
		defer cancel()
		_, _ = s.remove(cleanUp, j.record)
	}
	return stub, err
}

func (s *Service) storage(name string, boot *Endpoint) storage {
	switch name {
	case config.StorageS3:
		return awsStorage{s, "s3", prepareS3}
	case config.StorageSSM:
		return awsStorage{s, "ssm", prepareSSM}
	default:
		return databaseStorage{boot}
	}
}

// admit checks a request. It fills in the job's Bootstrap and data, and the line's storage.
func (s *Service) admit(call snapshot.Call, req Request, j *job, line *audit.Entry) (err error) {
	j.doc, err = bootstrapOf(call, req.Bootstrap, req.Machine, line)
	if err != nil {
		return err
	}
	if err := s.checkSuspension(j.doc.Tenant, call.Caller.Issuer(), call.Caller.Subject()); err != nil {
		return err
	}
	line.Storage, err = chooseStorage(j.doc, req.Storage)
	if err != nil {
		return err
	}
	j.data, err = bootstrap.Parse(req.Data)
	return err
}

// put stores the record before the data, so that the sweeper finds whatever a crash leaves. It returns the stub.
func (s *Service) put(ctx context.Context, j *job, to storage) ([]byte, error) {
	u, err := to.prepare(ctx, j)
	if err != nil {
		return nil, err
	}
	j.record.Place = u.place
	add := func() error { return s.opts.Store.Stage(ctx, &j.record, u.sealed, j.doc.MaxStaged) }
	if err := s.addRecord(ctx, j.doc, add); err != nil {
		j.record.Place = "" // Nothing is there to remove.
		return nil, err
	}
	if err := s.write(ctx, &j.record, u); err != nil {
		return nil, err
	}
	return u.stub, nil
}

// write stores the data of an upload that is not kept with its record.
func (s *Service) write(ctx context.Context, r *store.Staged, u upload) error {
	if u.write == nil {
		return nil
	}
	if err := u.write(); err != nil {
		return err
	}
	// If the machine was released in the meantime, the deletion may have come before the write.
	records, err := s.opts.Store.StagedFor(ctx, r.Tenant, r.Machine)
	if err != nil {
		return storestatus.Failure(ctx, err)
	}
	if !slices.ContainsFunc(records, func(other store.Staged) bool { return other.ID == r.ID }) {
		return fault.New(fault.RequestNotAllowed, "the machine was released, or its time ran out, while it was being staged")
	}
	return nil
}

func bootstrapOf(call snapshot.Call, name, machine string, line *audit.Entry) (*config.Bootstrap, error) {
	doc, err := call.State.Policy.Bootstrap(call.Caller, name)
	if err != nil {
		return nil, err
	}
	line.Tenant, line.Reference = doc.Tenant, doc.Name
	if machine == "" {
		return nil, fault.New(fault.InvalidRequest, "the machine's name is empty")
	}
	if err := record.CheckText("machine's name", machine, maxMachineName); err != nil {
		return nil, err
	}
	line.Machine = machine
	return doc, nil
}

func (s *Service) checkSuspension(tenant, issuer, subject string) error {
	revocations, err := s.opts.Revocations.Current()
	if err != nil {
		return err
	}
	if denial := revocations.CheckTenant(tenant, issuer, subject); denial != nil {
		return denial
	}
	return nil
}

// chooseStorage defaults to the broker's database, or else to the first allowed storage that protects the data.
func chooseStorage(doc *config.Bootstrap, asked string) (string, error) {
	asked = strings.TrimSpace(asked)
	name := config.Storage(asked)
	firstProtecting := slices.IndexFunc(doc.Storages, func(s string) bool { return s != config.StoragePassthrough })
	switch {
	case asked != "" && name == "":
		return "", fault.New(fault.InvalidRequest, "the storage must be %s", config.StorageNames)
	case name == "" && !slices.Contains(doc.Storages, config.StorageBroker) && firstProtecting >= 0:
		return doc.Storages[firstProtecting], nil
	case !slices.Contains(doc.Storages, cmp.Or(name, config.StorageBroker)):
		return "", fault.New(fault.RequestNotAllowed, "Bootstrap %q allows only the storage %s; ask for that by name",
			doc.Name, strings.Join(doc.Storages, ", "))
	}
	return cmp.Or(name, config.StorageBroker), nil
}

func passThrough(req Request, data bootstrap.Data) (Stub, error) {
	if len(req.Files) > 0 {
		return Stub{}, fault.New(fault.RequestNotAllowed,
			"%s takes no Secret; leave the files out, or choose another storage", config.StoragePassthrough)
	}
	const warning = "the boot data is not protected: for the machine's whole life, " +
		"any process on it and anyone who can read the cloud account can read it"
	stub := Stub{
		UserData: req.Data, Format: data.Format(), Storage: config.StoragePassthrough, Warnings: []string{warning},
	}
	return stub, bootstrap.Fit("the boot data", req.Data)
}

// recordLimit leaves room for the records of removed data, by which a replayed ticket is known.
func recordLimit(maxStaged int) int { return 100 + 10*maxStaged }

// addRecord calls add if the tenant has room for a record, and words its error.
func (s *Service) addRecord(ctx context.Context, doc *config.Bootstrap, add func() error) error {
	most := doc.MaxStaged
	err := s.quota.Reserve(ctx, doc.Tenant, recordLimit(most))
	if err == nil {
		err = add()
	}
	const fix = "release some, or wait until they expire"
	switch {
	case err == nil, errors.Is(err, store.ErrRaced):
		return err
	case errors.Is(err, store.ErrFull):
		return fault.New(fault.RateLimited,
			"the tenant is at its limit of %d staged machines (spec.maxStaged); %s", most, fix)
	case errors.Is(err, store.ErrTooLarge):
		return fault.New(fault.RateLimited,
			"the tenant is at its limit of %d MiB of staged boot data; %s", store.MaxSealed(most)>>20, fix)
	case errors.Is(err, quota.ErrFull):
		return fault.New(fault.RateLimited, "the tenant is at its limit of %d stagings whose data is not removed yet; "+
			"release some, or see the broker's log for why their storage refuses", recordLimit(most))
	default:
		return storestatus.Failure(ctx, err)
	}
}
