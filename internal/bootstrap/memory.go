package bootstrap

import (
	"bytes"
	"compress/gzip"
	"io"

	"github.com/credbroker/credbroker/internal/text/yamltree"
)

// These estimates are in bytes. The tests measure the costliest inputs against them.
const (
	maxMemory = 24 << 20
	// Most of this is the state of gzip, for an installer.
	fixedMemory = 3 << 19
	// The text is copied as it is unpacked, decoded, parsed and written again.
	memoryPerByte = 12
	// A node is parsed, and then written again or listed in a report.
	memoryPerNode = 600
	// Files can have MaxData in all, however few they are.
	memoryForFiles = 9 << 20
)

// Memory returns the most bytes that Parse, then With or Installer, and Stub hold at once,
// for boot data as it came and a number of files from Secrets.
func Memory(raw []byte, files int) int64 {
	if len(raw) > MaxData {
		return 0 // Parse refuses it unread.
	}
	var text io.Reader = bytes.NewReader(raw)
	if bytes.HasPrefix(raw, gzipMagic) {
		packed, err := gzip.NewReader(text)
		if err != nil {
			return fixedMemory
		}
		text = io.LimitReader(packed, MaxData+1)
	}
	var estimate yamltree.Estimate
	size, _ := io.Copy(&estimate, text) // Parse reports any damage.
	memory := fixedMemory + memoryPerByte*size + memoryPerNode*int64(estimate.Nodes)
	if files > 0 {
		// This also covers the nodes that base64 hides in a MIME part, which is parsed only when there are files.
		memory += memoryForFiles
	}
	return min(memory, maxMemory)
}
