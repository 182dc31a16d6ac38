package wire

import "context"

// A Placeholder selects the Credential of a relayed request, in place of a reference.
// The broker verifies it against the request's headers.
type Placeholder struct {
	ID string
	// BodySHA256 is in hexadecimal. It is needed only if the request's signature covers the body.
	BodySHA256 string
}

type placeholderKey struct{}

// WithPlaceholder makes the client's Relay send a request by its placeholder. Only the agent has a use for that,
// so it travels in the context, and is no part of the client's API.
func WithPlaceholder(ctx context.Context, p Placeholder) context.Context {
	return context.WithValue(ctx, placeholderKey{}, p)
}

// PlaceholderOf returns what WithPlaceholder has set.
func PlaceholderOf(ctx context.Context) (p Placeholder, ok bool) {
	p, ok = ctx.Value(placeholderKey{}).(Placeholder)
	return p, ok
}
