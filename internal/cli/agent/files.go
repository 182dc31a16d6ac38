package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/agent/intercept"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

// startProxy returns the system's CAs and the agent's, or nil if no Credential needs the proxy.
func startProxy(a *agent.Agent) ([]byte, error) {
	ca, err := a.StartProxy()
	if ca == nil {
		return nil, err
	}
	roots, err := intercept.SystemBundle()
	if err != nil {
		return nil, err
	}
	return slices.Concat(roots, []byte("\n"), ca), nil
}

// A protocolFile is a file that a protocol can keep for a sidecar's controller. The path is its flag's value.
type protocolFile struct {
	flag string
	path *string
}

// wantsSidecarFiles reports whether any flag asks for a file.
func (s *settings) wantsSidecarFiles() bool {
	return s.bundleFile != "" || slices.ContainsFunc(s.protocolFiles, func(f protocolFile) bool { return *f.path != "" })
}

// writeSidecarFiles writes what a sidecar's controller must find at its start. It waits for the broker's first answer.
func (s *settings) writeSidecarFiles(ctx context.Context, a *agent.Agent, url string) error {
	if !s.wantsSidecarFiles() {
		return nil
	}
	select {
	case <-ctx.Done():
		return nil
	case <-a.Listed():
	}
	if s.bundleFile != "" {
		bundle, err := startProxy(a)
		if bundle == nil {
			return fmt.Errorf("--ca-bundle-file: %w", cmp.Or(err, errFileNotNeeded))
		}
		if err := writeShared(s.bundleFile, bundle); err != nil {
			return err
		}
	}
	for _, file := range s.protocolFiles {
		if err := file.write(ctx, a, url); err != nil {
			return err
		}
	}
	return nil
}

var errFileNotNeeded = errors.New("no Credential of this caller needs that file; remove the flag")

// write brings the file up to date, if its flag is set.
func (f protocolFile) write(ctx context.Context, a *agent.Agent, url string) error {
	if *f.path == "" {
		return nil
	}
	old, err := textfile.Read(*f.path, textfile.KeyLimit) // After a restart, the controller still uses that.
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	content, err := a.FileContent(ctx, f.flag, url, old)
	if content == nil {
		return fmt.Errorf("--%s: %w", f.flag, cmp.Or(err, errFileNotNeeded))
	}
	if bytes.Equal(content, bytes.TrimSpace(old)) { // It may be on a volume that is read-only.
		return nil
	}
	return writeShared(*f.path, content)
}
