package providers

// A Purpose is what a grant allows a session to be used for. The zero Purpose allows nothing.
type Purpose int

const (
	// ForHandingOut lets the caller have the session's secret. No other purpose does.
	ForHandingOut Purpose = iota + 1
	// ForRelaying lets the broker make one request with the session.
	ForRelaying
	// ForDescribing lets the caller learn what the session is.
	ForDescribing
	// ForOwnUse lets the broker use the session itself, to check a root or to store boot data.
	ForOwnUse
)
