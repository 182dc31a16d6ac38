package staging

import (
	"context"
	"errors"

	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/fault"
)

// databaseStorage seals the data with a ticket that only the stub has, so the database alone cannot open it.
type databaseStorage struct{ boot *Endpoint }

func (d databaseStorage) prepare(_ context.Context, j *job) (upload, error) {
	if d.boot == nil {
		return upload{}, fault.New(fault.SourceUnavailable,
			"the broker has no boot endpoint; start it with --bootstrap-listen and --bootstrap-url")
	}
	content, err := j.data.With(j.files)
	if err != nil {
		return upload{}, err
	}
	ca, caErr := d.boot.CA()
	sealed, err := j.ticket.Seal(j.record.ID, content)
	if err := errors.Join(caErr, err); err != nil {
		return upload{}, err
	}
	stub := j.data.Stub(bootstrap.Source{URL: d.boot.URL, Ticket: j.ticket.Value, CA: ca}, content)
	if err := bootstrap.Fit("the stub, with the boot endpoint's CA,", stub); err != nil {
		return upload{}, err
	}
	j.record.TicketHash = j.ticket.Hash()
	return upload{stub: stub, sealed: sealed}, nil
}
