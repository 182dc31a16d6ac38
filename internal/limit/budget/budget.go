// Package budget shares a fixed amount of memory among those who ask a program for work.
//
// Work claims the most that it can need before it starts. A claim has holders, from the
// widest to the narrowest: a caller, its tenant, a Credential. Each holder must leave as
// much free as it holds. So one holder alone gets half of the budget, one inside it a
// third, one inside that a quarter, and each leaves room for its neighbours.
package budget

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
)

const (
	// A holder of more than smallHolding cannot use the last part of the budget, the
	// reserve. Without that, a dozen greedy holders would halve it down to nothing.
	smallHolding = 1 << 20
	reservePart  = 16
	// No claim counts for more than this part of the budget, so that any request
	// within the stated limits can be served, if it is alone.
	largestPart = 5

	maxHolders = 3

	firstPause   = time.Millisecond
	longestPause = 50 * time.Millisecond
)

// A Holder is whom memory is counted against.
type Holder struct {
	// Kind begins a sentence of the refusal, as "the caller" does.
	Kind string
	// Scope and Name tell holders of one kind apart.
	Scope, Name string
}

// A Budget is safe for concurrent use, and so are its claims.
type Budget struct {
	size    int64
	program string

	mu       sync.Mutex
	used     int64
	accounts map[Holder]*account
}

type account struct {
	holder Holder
	held   int64
	claims int
}

// New returns a budget of size bytes. Refusals call its owner by the program's name, such as "broker".
func New(size int64, program string) *Budget {
	return &Budget{size: size, program: program, accounts: map[Holder]*account{}}
}

// Used returns the bytes that are claimed.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// A Claim is memory that is set aside for one piece of work, until it is released.
type Claim struct {
	budget   *Budget
	size     int64
	accounts []*account
	released bool
	inline   [maxHolders]*account // saves an allocation
}

// Claim returns a claim of no bytes.
func (b *Budget) Claim() *Claim { return &Claim{budget: b} }

// Set changes the claim's size and holders, and waits up to timeout for room. If there is
// none, the claim stays as it was, and the error is a *fault.Error that advises a retry.
func (c *Claim) Set(ctx context.Context, timeout time.Duration, size int64, holders ...Holder) error {
	full, ok := c.try(size, holders)
	// Waiters poll, so that a release costs the same however many there are.
	for pause := firstPause; !ok && full != (Holder{}) && timeout > 0; pause = min(2*pause, longestPause) {
		wait := pause/2 + rand.N(pause) //nolint:gosec // Jitter.
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(wait):
		}
		timeout -= wait
		full, ok = c.try(size, holders)
	}
	if ok {
		return nil
	} else if full == (Holder{}) {
		return context.Canceled // The claim was released.
	}
	return fault.New(
		fault.RateLimited,
		"%s has used its share of the %s's memory budget, which is %d MiB in all (see --memory-limit); "+
			"try again, with fewer calls at once",
		full.Kind,
		c.budget.program,
		c.budget.size>>20,
	).Retry(time.Second)
}

// try returns the holder that has no room. It fails with none if the claim was released.
func (c *Claim) try(size int64, holders []Holder) (full Holder, ok bool) {
	b := c.budget
	size = min(size, b.size/largestPart)
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.released {
		return Holder{}, false
	}
	var wanted [maxHolders]*account
	var held [maxHolders]int64 // with this claim at its new size
	for i, holder := range holders {
		wanted[i] = b.accounts[holder]
		held[i] = size - c.countedAgainst(wanted[i])
		if wanted[i] != nil {
			held[i] += wanted[i].held
		}
	}
	room := b.size - (b.used - c.size + size)
	for i, holder := range holders {
		share, reserve := b.mustLeave(held[i:len(holders)])
		grows := size > c.countedAgainst(wanted[i]) // To hold less is always allowed.
		if grows && room < max(share, reserve) {
			return holder, false
		}
		room -= share
	}
	for i, holder := range holders {
		if wanted[i] == nil {
			wanted[i] = &account{holder: holder}
			b.accounts[holder] = wanted[i]
		}
		wanted[i].claims++
	}
	c.leave()
	c.inline = wanted
	c.accounts = c.inline[:len(holders)]
	c.add(size)
	return Holder{}, true
}

// mustLeave returns the two amounts that a holder must leave free. It is given what that
// holder has, and then what each one inside it has.
func (b *Budget) mustLeave(held []int64) (share, reserve int64) {
	share, own := held[0], held[0]
	if len(held) > 1 {
		// Work for a modest tenant must not be refused because its caller has a greedy one too.
		own = held[1]
		share = min(share, max(4*own, share/8))
	}
	if own > smallHolding {
		reserve = b.size / reservePart
	}
	return share, reserve
}

// countedAgainst returns how much of an account's holding is this claim.
func (c *Claim) countedAgainst(a *account) int64 {
	for _, own := range c.accounts {
		if own == a {
			return c.size
		}
	}
	return 0
}

// Add changes the claim's size without asking. It is for memory that is in use already.
func (c *Claim) Add(bytes int64) {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	if !c.released {
		c.add(bytes)
	}
}

// Beside returns a second claim with the same holders, for bytes that are in use already and may outlast this claim.
func (c *Claim) Beside(bytes int64) *Claim {
	other := &Claim{budget: c.budget}
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	other.accounts = other.inline[:copy(other.inline[:], c.accounts)]
	for _, a := range other.accounts {
		a.claims++
	}
	other.add(bytes)
	return other
}

// Release gives the memory back. After that, Set fails and Add does nothing.
func (c *Claim) Release() {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.leave()
	c.released = true
}

func (c *Claim) add(bytes int64) {
	c.size += bytes
	c.budget.used += bytes
	for _, a := range c.accounts {
		a.held += bytes
	}
}

// leave empties the claim, and closes the accounts that no other claim uses.
func (c *Claim) leave() {
	c.add(-c.size)
	for _, a := range c.accounts {
		a.claims--
		if a.claims == 0 {
			delete(c.budget.accounts, a.holder)
		}
	}
	c.accounts = nil
}
