package staging

import (
	"context"
	"net"
	"time"

	"github.com/credbroker/credbroker/broker/internal/record"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/store"
)

// To whoever holds it, every ticket that does not work is refused in the same words.
const badTicket = "the ticket is unknown, used or expired"

// Fetch returns the boot data of a ticket, which is all the login that the call has.
// The line is the start of its audit line, and must name the peer.
func (s *Service) Fetch(ctx context.Context, line audit.Entry, text secret.Value) ([]byte, error) {
	// A hang-up must not interrupt a query: that would cost a connection to PostgreSQL, and could use the ticket up.
	query, cancel := context.WithTimeout(context.WithoutCancel(ctx), storestatus.WriteTimeout)
	defer cancel()
	ticket := bootstrap.Ticket{Value: text}
	from, _, _ := net.SplitHostPort(line.Peer)
	var usedID string // of the record, if this call was the ticket's first use
	data, err := record.Do(s.opts.Recorder, line, func(line *audit.Entry) ([]byte, error) {
		r, sealed, err := s.opts.Store.ByTicket(query, ticket.Hash())
		if err != nil {
			return nil, storestatus.Unavailable(err)
		}
		if r == nil {
			return nil, fault.New(fault.Unauthenticated, badTicket).Because("no boot data has this ticket")
		}
		line.Tenant = r.Tenant
		describe(line, *r)
		// With a caller in it, the line has its own allowance, and no flood of guesses hides it.
		line.Issuer, line.Caller = r.Issuer, r.Subject
		if err := s.mayFetch(r, from); err != nil {
			return nil, err
		}
		if r.Used.IsZero() {
			if err := s.opts.Store.Use(query, r, from); err != nil {
				return nil, storestatus.Unavailable(err)
			}
			if err := s.mayFetch(r, from); err != nil { // Another fetch may have come first.
				return nil, err
			}
			usedID = r.ID
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return ticket.Open(r.ID, sealed)
	})
	if err != nil && usedID != "" { // The machine must not lose its ticket with nothing sent.
		undo, cancel := context.WithTimeout(s.opts.Tasks.Context(), storestatus.WriteTimeout)
		defer cancel()
		_ = s.opts.Store.Unuse(undo, usedID) // If this fails, the machine still has the retry window.
	}
	return data, err
}

func (s *Service) mayFetch(r *store.Staged, from string) error {
	over := !r.Removed.IsZero() || !time.Now().Before(r.Closes())
	switch {
	case r.Used.IsZero() && r.UsedFrom != "" && from != r.UsedFrom:
		return fault.New(fault.TicketReplayed, badTicket).Because("the ticket was first tried from %s", r.UsedFrom)
	case !r.Used.IsZero() && (over || from != r.UsedFrom):
		return fault.New(fault.TicketReplayed, badTicket).
			Because("the ticket was first used from %s at %s", r.UsedFrom, r.Used.Format(time.RFC3339))
	case over:
		return fault.New(fault.TicketExpired, badTicket).Because("the ticket expired or was released, unused")
	case s.opts.Recorder.Log.Err() != nil:
		return record.ErrAuditDown
	}
	if err := s.checkSuspension(r.Tenant, r.Issuer, r.Subject); err != nil {
		return fault.From(err).Retry(time.Second) // A resume may come in time.
	}
	return nil
}
