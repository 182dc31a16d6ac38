package broker

import (
	"context"
	"net"
	"time"

	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/store"
)

// To whoever holds it, every ticket that does not work is refused in the same words.
const badTicket = "the ticket is unknown, used or expired"

// Fetch returns the boot data of a ticket, which is all the login that the call has.
// Unless the error has a RetryAfter, trying again will not help.
func (b *Broker) Fetch(ctx context.Context, call *Call, text secret.Value) ([]byte, error) {
	// A hang-up must not interrupt a query: that would cost a connection to PostgreSQL, and could use the ticket up.
	query, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	ticket, first := bootstrap.Ticket{Value: text}, ""
	from, _, _ := net.SplitHostPort(call.peer)
	data, err := recorded(b, call, func(line *audit.Entry) ([]byte, error) {
		r, sealed, err := b.store.ByTicket(query, ticket.Hash())
		if err != nil {
			return nil, storeAway.Because("%v", err)
		} else if r == nil {
			return nil, fault.New(fault.Unauthenticated, badTicket).Because("no boot data has this ticket")
		}
		// With a caller in it, the line has its own allowance, and no flood of guesses hides it.
		line.Tenant, line.Machine, line.StagedID, line.Storage, line.Issuer, line.Caller = r.Tenant, r.Machine, r.ID, r.Storage, r.Issuer, r.Subject
		if err := b.mayFetch(r, from); err != nil {
			return nil, err
		} else if r.Used.IsZero() {
			if err := b.store.Use(query, r, from); err != nil {
				return nil, storeAway.Because("%v", err)
			} else if err := b.mayFetch(r, from); err != nil { // Another may have come first.
				return nil, err
			}
			first = r.ID
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return ticket.Open(r.ID, sealed)
	})
	if err != nil && first != "" { // The machine must not lose its ticket with nothing sent.
		undo, cancel := context.WithTimeout(b.life, writeTimeout)
		defer cancel()
		_ = b.store.Unuse(undo, first) // Otherwise it still has the retry window.
	}
	return data, err
}

func (b *Broker) mayFetch(r *store.Staged, from string) error {
	switch over := !r.Removed.IsZero() || !time.Now().Before(r.Closes()); {
	case r.Used.IsZero() && r.UsedFrom != "" && from != r.UsedFrom:
		return fault.New(fault.TicketReplayed, badTicket).Because("the ticket was first tried from %s", r.UsedFrom)
	case !r.Used.IsZero() && (over || from != r.UsedFrom):
		return fault.New(fault.TicketReplayed, badTicket).Because("the ticket was first used from %s at %s", r.UsedFrom, r.Used.Format(time.RFC3339))
	case over:
		return fault.New(fault.TicketExpired, badTicket).Because("the ticket expired or was released, unused")
	case b.audit.Err() != nil:
		return auditDown
	}
	if err := b.checkBootSuspension(r.Tenant, r.Issuer, r.Subject); err != nil {
		return fault.From(err).Retry(time.Second) // A resume may come in time.
	}
	return nil
}
