package resolve

import "github.com/credbroker/credbroker/internal/providerspec"

// Memory returns the most bytes that Decide holds at once for a spec of the given size.
func Memory(size int) int64 {
	const (
		fixed   = 128 << 10
		perByte = 14
		// The densest text has a node for each byte, until the limits on nodes stop it.
		perNode, nodes = 400, 10_000
	)
	return int64(fixed + perByte*min(size, providerspec.MaxSize) + perNode*min(size, nodes))
}
