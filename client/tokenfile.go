package client

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

// coarsestTime is the longest tick of any file system's clock. Two writes within one look the same.
const coarsestTime = 2 * time.Second

// A tokenFile logs each call in with the token that a file has at that time.
// While the file is missing or half written, it uses the last good one.
type tokenFile struct {
	path string
	last atomic.Pointer[readToken]
}

type readToken struct {
	header Secret
	// file is nil if a further write might not show in it.
	file os.FileInfo
}

func newTokenFile(path string) (*tokenFile, error) {
	f := &tokenFile{path: path}
	return f, f.refresh()
}

// refresh reads the file, unless it is known not to have changed. Looking costs a tenth of reading.
func (f *tokenFile) refresh() error {
	now, statErr := os.Stat(f.path)
	if last := f.last.Load(); statErr == nil && last != nil && isSameVersion(last.file, now) {
		return nil
	}
	if statErr != nil || time.Since(now.ModTime()) < coarsestTime {
		now = nil
	}
	token, err := textfile.ReadKey(f.path)
	switch text := token.Reveal(); {
	case len(text) > 16<<10:
		return fmt.Errorf("%s is longer than the limit of 16 KiB", f.path)
	case strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }):
		return fmt.Errorf("%s has a space or a character outside ASCII; save the token alone", f.path)
	case err != nil:
		return err
	}
	f.last.Store(&readToken{header: secret.New("Bearer " + token.Reveal()), file: now})
	return nil
}

func isSameVersion(old, now os.FileInfo) bool {
	return old != nil && os.SameFile(old, now) && old.ModTime().Equal(now.ModTime()) && old.Size() == now.Size()
}

func (f *tokenFile) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	_ = f.refresh() // After an error, the last good token stays.
	return map[string]string{"authorization": f.last.Load().header.Reveal()}, nil
}

func (*tokenFile) RequireTransportSecurity() bool { return true }
