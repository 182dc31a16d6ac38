package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/staging/awsboot"
	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/store"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

// awsClient has a session of the place's Credential, in the broker's own name. It has a lease like
// any other. Only deleting goes on under a suspension, with a session that is used once.
func (b *Broker) awsClient(ctx context.Context, s *state, tenant string, place awsboot.Place, deleting bool) (awsboot.Client, error) {
	url, _ := endpoint.Parse(place.Endpoint) // A zero URL is paired with nothing.
	doc, problem := s.set.Writer(tenant, place.Credential, url)
	if doc == nil {
		return awsboot.Client{}, fault.New(fault.SourceUnavailable, "the storage cannot be reached: %s", problem)
	}
	grant := s.policy.ForBootData(doc, url)
	c, err := b.controls()
	if err != nil {
		return awsboot.Client{}, err
	}
	var held *session
	failure := fault.New(fault.Suspended, "an operator has suspended Credential %q, which writes to the storage", doc.Name)
	if !doc.Spec.Suspended && c.check(grant) == nil {
		if held, _, err = b.session(ctx, s.entries[doc.Name], grant, c); err != nil {
			return awsboot.Client{}, err
		}
	} else if deleting {
		held, failure = b.mint(ctx, s.entries[doc.Name], grant)
	}
	if held == nil {
		return awsboot.Client{}, failure
	}
	client := awsboot.Client{Place: place, HTTP: b.http, Session: held.Session}
	if pool, err := pemfile.Pool([]byte(doc.Spec.CABundle)); err == nil {
		client.HTTP = outbound.Client(pool, b.loader.outside.Dial)
	}
	return client, nil
}

// stageAtAWS writes the record first, so that the sweeper finds whatever a crash leaves.
func (b *Broker) stageAtAWS(ctx context.Context, st *state, s *staging) ([]byte, error) {
	service := map[string]string{config.StorageS3: "s3", config.StorageSSM: "ssm"}[s.record.Storage]
	at := s.doc.AWSStorages()[service]
	client, err := b.awsClient(ctx, st, s.doc.Tenant, awsboot.Place{
		Credential: at.Credential, Endpoint: at.URL(service).String(), Region: at.Region,
		Name: cmp.Or(strings.Trim(at.Prefix, "/"), "credbroker") + "/" + s.doc.Tenant + "/" + s.record.ID,
	}, false)
	if err != nil {
		return nil, err
	}
	client.KMSKeyID = at.KMSKeyID
	prepare := prepareS3
	if service == "ssm" {
		prepare = prepareSSM
	}
	stub, write, err := prepare(ctx, s, &client, bootstrap.AWSSource{Region: at.Region, Endpoint: map[bool]string{true: client.Endpoint}[at.Endpoint != ""]})
	if err == nil {
		err = bootstrap.Fit("the stub", stub)
	}
	if err != nil {
		return nil, err
	}
	place, _ := json.Marshal(client.Place) // Strings and a number.
	s.record.Place = string(place)
	if err := b.addStaged(ctx, s, nil); err != nil {
		s.record.Place = ""
		return nil, err
	} else if err := write(); err != nil {
		return nil, err
	}
	// A Release in the meantime may have deleted before we wrote.
	if records, err := b.store.StagedFor(ctx, s.record.Tenant, s.record.Machine); err != nil {
		return nil, storeFailure(ctx, err)
	} else if !slices.ContainsFunc(records, func(r store.Staged) bool { return r.ID == s.record.ID }) {
		return nil, fault.New(fault.RequestNotAllowed, "the machine was released, or its time ran out, while it was being staged")
	}
	return stub, nil
}

func prepareSSM(ctx context.Context, s *staging, c *awsboot.Client, from bootstrap.AWSSource) (stub []byte, write func() error, err error) {
	installer, err := s.data.Installer(s.files)
	if err != nil {
		return nil, nil, err
	}
	chunks, err := bootstrap.Chunks(installer)
	c.Name, c.Chunks = "/"+c.Name, len(chunks)
	from.Prefix, from.Chunks = c.Name, c.Chunks
	return bootstrap.Boothook(from, installer), func() error { return c.PutParameters(ctx, chunks) }, err
}

func prepareS3(ctx context.Context, s *staging, c *awsboot.Client, from bootstrap.AWSSource) (stub []byte, write func() error, err error) {
	var content []byte
	c.Bucket = s.doc.Spec.S3.Bucket
	from.Object = "s3://" + c.Bucket + "/" + c.Name
	write = func() error { return c.PutObject(ctx, content) }
	byRole := s.doc.Spec.S3.InstanceProfile
	if byRole && s.data.Format() != "ignition" {
		content, err = s.data.Installer(s.files)
		return bootstrap.Boothook(from, content), write, err
	}
	source := bootstrap.Source{URL: from.Object}
	if content, err = s.data.With(s.files); err == nil && !byRole {
		if c.Session.Expires.Before(s.record.Expires) { // A presigned URL ends with the session that signed it.
			s.record.Expires = c.Session.Expires
		}
		source.URL, err = c.Presign(ctx, s.record.Expires)
	}
	return s.data.Stub(source, content), write, err
}
