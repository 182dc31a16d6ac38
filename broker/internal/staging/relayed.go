package staging

import (
	"cmp"
	"context"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/launch"
	"github.com/credbroker/credbroker/broker/internal/relay"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/store"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	// maxLaunch is the limit on the body of a request that may have user data.
	maxLaunch = 1 << 20
	// Such a body is copied as it is searched, decoded and changed. A held reply is too.
	launchCopies = 24
	replyMemory  = 6 * relay.MaxHeld
	// smallBody can be searched in the memory that every relayed call has.
	smallBody = 4 << 10

	maxInstanceName = 512
)

// The results of a launch, as its metric has them.
const (
	staged        = "staged"
	retried       = "retried"
	refused       = "refused"
	passedThrough = "passed_through"
)

// A host is the server's side of a relayed call. The server's relay.Writer is one.
type host interface {
	// BootEndpoint returns nil if the server has none.
	BootEndpoint() *Endpoint
	// Reserve sets memory aside for the call, beyond what every relayed call has, and in place of any before.
	Reserve(ctx context.Context, bytes int64) error
}

// noHost is for a broker that runs without package server.
type noHost struct{}

func (noHost) BootEndpoint() *Endpoint              { return nil }
func (noHost) Reserve(context.Context, int64) error { return nil }

// A Relayed follows one relayed call of a Credential that names a Bootstrap. The relay calls
// BodyLimit, Edit and End. A nil Relayed does nothing.
type Relayed struct {
	service   *Service
	call      snapshot.Call
	grant     authz.Grant
	host      host
	cloud     launch.Cloud
	cloudName string

	reserved int64
	attempt  *attempt
	// line is the call's own audit line.
	line *audit.Entry
}

// Follow returns nil unless the grant's Credential names a Bootstrap. The Relayed adds to the call's line.
func (s *Service) Follow(call snapshot.Call, grant authz.Grant, reply relay.Writer, line *audit.Entry) *Relayed {
	if grant.Credential().Spec.Bootstrap == "" {
		return nil
	}
	r := &Relayed{service: s, call: call, grant: grant, host: noHost{}, line: line}
	r.cloud, r.cloudName = launch.CloudOf(grant.Credential())
	if server, ok := reply.(host); ok {
		r.host = server
	}
	return r
}

// BodyLimit returns how many bytes of body the relay must read whole, or zero. The length is -1 if it is not known.
func (r *Relayed) BodyLimit(ctx context.Context, length int64) (int, error) {
	if r == nil || length == 0 || !r.cloud.WantsBody(r.grant.Request()) {
		return 0, nil
	}
	if length > maxLaunch {
		return maxLaunch, nil // The relay refuses it unread.
	}
	if length < 0 {
		length = maxLaunch
	}
	return maxLaunch, r.reserve(ctx, launchCopies*length)
}

func (r *Relayed) reserve(ctx context.Context, more int64) error {
	r.reserved += more
	return r.host.Reserve(ctx, r.reserved)
}

// Edit puts a stub in the place of a launch's user data. For a launch or a deletion, it also asks to see the reply.
func (r *Relayed) Edit(ctx context.Context, x *relay.Exchange) error {
	if r == nil {
		return nil
	}
	if r.reserved == 0 && len(x.Body()) > smallBody {
		if err := r.reserve(ctx, launchCopies*int64(len(x.Body()))); err != nil {
			return err
		}
	}
	method, target := r.grant.Request()
	call := r.cloud.Read(launch.Request{Method: method, Target: target, Operation: x.Operation.Name, Body: x.Body()})
	switch {
	case call.Gone != nil:
		x.BeforeReply(func(status int, reply []byte) {
			if isSuccess(status) {
				r.release(call.Gone(reply))
			}
		})
		return r.reserve(ctx, replyMemory)
	case call.Launch != nil:
		return r.launch(ctx, x, call.Launch)
	default:
		return nil
	}
}

func (r *Relayed) launch(ctx context.Context, x *relay.Exchange, l *launch.Launch) error {
	credential := r.grant.Credential()
	doc := r.call.State.Bootstrap(credential.Spec.Bootstrap)
	if doc == nil {
		return r.refuse("spec.bootstrap of Credential %q names %q, and no such Bootstrap is in force",
			credential.Name, credential.Spec.Bootstrap)
	}
	r.line.Machine = clip(l.Machine, maxMachineName)
	if l.Obstacle != "" {
		return r.unstaged(doc, fault.New(fault.RequestNotAllowed, "%s", l.Obstacle))
	}
	if err := r.reserve(ctx, bootstrap.Memory(l.Data, 0)+replyMemory); err != nil {
		return err
	}
	stub, err := r.stage(ctx, doc, l)
	if err != nil {
		r.settle(store.NoInstance, "")
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return r.unstaged(doc, fault.From(err))
	}

	r.line.StagedID = r.attempt.record.ID
	line, result := r.lineAbout("Stage", r.attempt.record), staged
	line.Expiry = r.attempt.record.Expires
	if r.attempt.isRetry {
		line.Detail, result = "the launch is a retry, and has the same stub as before", retried
	}
	if err := r.service.opts.Recorder.Outcome(&line, nil); err != nil {
		return err
	}
	r.count(result)
	x.SetBody(l.With(stub))
	x.BeforeReply(r.seeReply)
	return nil
}

// cloudInitWindow is the default retryWindow of a launch with cloud-init's data. Kubermatic's machines install packages,
// run 'cloud-init clean', and then start cloud-init again, which fetches a second time.
const cloudInitWindow = 10 * time.Minute

func (r *Relayed) stage(ctx context.Context, doc *config.Bootstrap, l *launch.Launch) (_ []byte, err error) {
	ctx, cancel := storestatus.WithTimeout(ctx, stageTimeout)
	defer cancel()
	// The data is the Credential's tenant's, so a fleet can share one Bootstrap and still have a quota each.
	own := *doc
	own.Tenant = r.grant.Credential().Tenant
	a := &attempt{job: job{state: r.call.State, doc: &own}, launch: l}
	r.attempt = a
	a.data, err = bootstrap.Parse(l.Data)
	if err != nil {
		return nil, fault.New(fault.InvalidRequest, "%s", fault.From(err).Cause()) // The message may quote the data.
	}
	if doc.Spec.RetryWindow == "" && a.data.Format() != "ignition" {
		own.RetryWindow = cloudInitWindow
	}
	storage, err := launchStorage(doc, a.data, r.grant.Credential().Spec.AWS != nil)
	if err != nil {
		return nil, err
	}
	a.record = newRecord(&own, r.call, cmp.Or(r.line.Machine, "unnamed"), storage)
	a.record.Launch.Address = r.storedName(l.Address)
	a.key, err = r.service.launchKey(r.grant.Credential(), r.grant.Endpoint().Origin(), a)
	if err != nil {
		return nil, err
	}
	return r.service.stageAttempt(ctx, a, r.host.BootEndpoint())
}

const cannotStage = "the user data cannot be staged: "

// refuse returns a denial, whatever the cause: controllers report that at once,
// where they would retry an outage for minutes and report nothing.
func (r *Relayed) refuse(format string, args ...any) *fault.Error {
	r.count(refused)
	denial := fault.New(fault.RequestNotAllowed, cannotStage+format, args...)
	denial.Field = fault.UserData
	return denial
}

// unstaged refuses a launch, or lets it pass as it is.
func (r *Relayed) unstaged(doc *config.Bootstrap, why *fault.Error) error {
	if doc.Spec.IfCannotStage != config.PassThrough {
		const text = "%s; to launch with it unprotected, set spec.ifCannotStage of Bootstrap %q to " + config.PassThrough
		return r.refuse(text, printable.Clip(why.Message, 250), doc.Name).Because(cannotStage+text, why.Cause(), doc.Name)
	}
	line := r.lineAbout("Stage", store.Staged{Machine: r.line.Machine, Storage: config.StoragePassthrough})
	line.Detail = "the user data was passed through, since " + why.Cause()
	if err := r.service.opts.Recorder.Outcome(&line, nil); err != nil {
		return err
	}
	r.count(passedThrough)
	return nil
}

// lineAbout returns a further audit line with the call's request id.
func (r *Relayed) lineAbout(action string, record store.Staged) audit.Entry {
	credential := r.grant.Credential()
	line := r.call.Line
	line.Action, line.Operation = action, r.line.Operation
	line.Tenant, line.Credential, line.Reference = credential.Tenant, credential.Name, credential.Spec.Bootstrap
	describe(&line, record)
	return line
}

// storedName keeps the instances of a tenant's clouds apart, since several number them.
func (r *Relayed) storedName(instance string) string {
	if instance == "" {
		return ""
	}
	return r.cloudName + ":" + clip(instance, maxInstanceName)
}

func (r *Relayed) count(result string) { r.service.launches.WithLabelValues(result).Inc() }

// clip makes a caller's or a cloud's text fit for the store and the audit log.
func clip(text string, most int) string { return printable.Clip(placeholder.Redact(text), most) }
