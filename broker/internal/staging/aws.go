package staging

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/sessions"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/staging/awsboot"
	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/store"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

// awsStorage is S3 or SSM.
type awsStorage struct {
	service *Service
	name    string
	// encode makes the stub and the write, and completes the client's Place.
	encode func(context.Context, *job, *awsboot.Client, bootstrap.AWSSource) (upload, error)
}

func (a awsStorage) prepare(ctx context.Context, j *job) (upload, error) {
	at := j.doc.AWSStorages()[a.name]
	place := awsboot.Place{
		Credential: at.Credential, Endpoint: at.URL(a.name).String(), Region: at.Region,
		Name: cmp.Or(strings.Trim(at.Prefix, "/"), "credbroker") + "/" + j.doc.Tenant + "/" + j.record.ID,
	}
	client, err := a.service.awsClient(ctx, j.state, j.doc.Tenant, place, false)
	if err != nil {
		return upload{}, err
	}
	client.KMSKeyID = at.KMSKeyID
	from := bootstrap.AWSSource{Region: at.Region}
	if at.Endpoint != "" {
		from.Endpoint = client.Endpoint
	}
	u, err := a.encode(ctx, j, &client, from)
	if err != nil {
		return upload{}, err
	}
	text, _ := json.Marshal(client.Place) // It has only strings and a number.
	u.place = string(text)
	return u, bootstrap.Fit("the stub", u.stub)
}

func prepareSSM(ctx context.Context, j *job, c *awsboot.Client, from bootstrap.AWSSource) (upload, error) {
	installer, err := j.data.Installer(j.files)
	if err != nil {
		return upload{}, err
	}
	chunks, err := bootstrap.Chunks(installer)
	if err != nil {
		return upload{}, err
	}
	c.Name, c.Chunks = "/"+c.Name, len(chunks)
	from.Prefix, from.Chunks = c.Name, c.Chunks
	write := func() error { return c.PutParameters(ctx, chunks) }
	return upload{stub: bootstrap.Boothook(from, installer), write: write}, nil
}

func prepareS3(ctx context.Context, j *job, c *awsboot.Client, from bootstrap.AWSSource) (_ upload, err error) {
	var content []byte
	c.Bucket = j.doc.Spec.S3.Bucket
	from.Object = "s3://" + c.Bucket + "/" + c.Name
	write := func() error { return c.PutObject(ctx, content) }
	byRole := j.doc.Spec.S3.InstanceProfile
	if byRole && j.data.Format() != "ignition" {
		content, err = j.data.Installer(j.files)
		return upload{stub: bootstrap.Boothook(from, content), write: write}, err
	}
	content, err = j.data.With(j.files)
	if err != nil {
		return upload{}, err
	}
	source := bootstrap.Source{URL: from.Object}
	if !byRole {
		if c.Session.Expires.Before(j.record.Expires) { // A presigned URL ends with the session that signed it.
			j.record.Expires = c.Session.Expires
		}
		source.URL, err = c.Presign(ctx, j.record.Expires)
	}
	return upload{stub: j.data.Stub(source, content), write: write}, err
}

// deleteAtAWS goes by the record alone, so it works whatever has become of the Bootstrap.
func (s *Service) deleteAtAWS(ctx context.Context, r store.Staged) (unread bool, _ error) {
	var place awsboot.Place
	if err := json.Unmarshal([]byte(r.Place), &place); err != nil {
		return false, err
	}
	client, err := s.awsClient(ctx, s.opts.Documents.Current(), r.Tenant, place, true)
	if err != nil {
		return false, err
	}
	return client.Delete(ctx)
}

// awsClient has a session of the place's Credential, in the broker's own name. It has a lease like
// any other. Only deleting goes on under a suspension, with a session that is used once.
func (s *Service) awsClient(
	ctx context.Context, state *snapshot.State, tenant string, place awsboot.Place, deleting bool,
) (awsboot.Client, error) {
	url, _ := endpoint.Parse(place.Endpoint) // A zero URL is paired with nothing.
	doc, problem := state.Writer(tenant, place.Credential, url)
	if doc == nil {
		return awsboot.Client{}, fault.New(fault.SourceUnavailable, "the storage cannot be reached: %s", problem)
	}
	entry, grant := state.Entry(doc.Name), state.Policy.ForBootData(doc, url)
	revocations, err := s.opts.Revocations.Current()
	if err != nil {
		return awsboot.Client{}, err
	}
	var session *sessions.Session
	switch {
	case !doc.Spec.Suspended && revocations.Check(grant) == nil:
		session, _, err = s.opts.Sessions.Get(ctx, entry, grant, revocations)
	case deleting:
		var failure *fault.Error
		session, failure = s.opts.Sessions.Mint(ctx, entry, grant, sessions.ForUse)
		if failure != nil {
			err = failure
		}
	default:
		err = fault.New(fault.Suspended, "an operator has suspended Credential %q, which writes to the storage", doc.Name)
	}
	if err != nil {
		return awsboot.Client{}, err
	}
	client := awsboot.Client{Place: place, HTTP: s.http, Session: session.Session}
	if pool, err := pemfile.Pool([]byte(doc.Spec.CABundle)); err == nil {
		client.HTTP = outbound.Client(pool, s.opts.Dial)
	}
	return client, nil
}
