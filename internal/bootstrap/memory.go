package bootstrap

import (
	"bytes"
	"compress/gzip"
	"io"
)

const maxMemory = 24 << 20

// Memory returns the most bytes that Parse, then With or Installer, and Stub hold at once,
// for boot data as it came and a number of files from Secrets.
func Memory(raw []byte, files int) int64 {
	size := int64(len(raw))
	if packed, err := gzip.NewReader(bytes.NewReader(raw)); err == nil {
		size, _ = io.Copy(io.Discard, io.LimitReader(packed, MaxData+1)) // Parse reports the damage.
	}
	if files > 0 {
		size += MaxData / 8
	}
	return min(1<<20+64*size, maxMemory)
}
