package intercept

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/credbroker/credbroker/internal/text/textfile"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// These are the files of the state directory.
const (
	authorityFile = "authority.pem"
	addressFile   = "address"
	listFile      = "hosts.binpb"
	draftSuffix   = ".next"
)

// A stateDir holds what must survive a restart of the agent.
type stateDir string

// openState makes the directory if it is missing, and closes it to other users.
func openState(path string) (stateDir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return "", err
	}
	// A directory with other files, such as /tmp, is not the agent's to close. Nor can it change the mode of a
	// volume's root that belongs to another user. The files' own mode guards them then.
	if !slices.ContainsFunc(entries, isForeign) {
		_ = os.Chmod(path, 0o700) //nolint:gosec // It is a directory.
	}
	return stateDir(path), nil
}

func isForeign(entry fs.DirEntry) bool {
	name := strings.TrimSuffix(entry.Name(), draftSuffix)
	return name != authorityFile && name != addressFile && name != listFile
}

func (s stateDir) path(name string) string { return filepath.Join(string(s), name) }

// open refuses a file that another user has put there.
func (s stateDir) open(name string) (*os.File, error) {
	file, err := os.Open(s.path(name))
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !isOwn(info) {
		err = fmt.Errorf("%s belongs to another user; give the agent a directory of its own", file.Name())
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// readOrMake returns a file's content. If there is no such file, it first writes what create returns.
func (s stateDir) readOrMake(name string, create func() ([]byte, error)) ([]byte, error) {
	file, err := s.open(name)
	if err == nil {
		defer file.Close()
		return textfile.ReadAll(file.Name(), file, textfile.KeyLimit)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	content, err := create()
	if err != nil {
		return nil, err
	}
	d := newDraft(s.path(name))
	defer d.discard()
	_, _ = d.Write(content) // commit returns the error.
	return content, d.commit()
}

// readList returns the last list that was saved.
func (s stateDir) readList(maxBytes int64) (*table, error) {
	file, err := s.open(listFile)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	reader, builder := bufio.NewReader(file), newTableBuilder(maxBytes)
	for {
		part := &pb.WatchHostsResponse{}
		if err := protodelim.UnmarshalFrom(reader, part); err != nil {
			return nil, fmt.Errorf("%s is damaged: %w", file.Name(), err)
		}
		if err := builder.add(part); err != nil {
			return nil, err
		}
		if part.GetComplete() {
			return builder.table(), nil
		}
	}
}

// A draft replaces a file as a whole, or not at all. It keeps its first error for commit.
type draft struct {
	target string
	file   *os.File
	err    error
}

func newDraft(target string) *draft {
	d := &draft{target: target}
	_ = os.Remove(d.target + draftSuffix) // A crash may have left one.
	d.file, d.err = os.OpenFile(d.target+draftSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return d
}

func (d *draft) Write(p []byte) (n int, err error) {
	if d.err == nil {
		n, d.err = d.file.Write(p)
	}
	return n, d.err
}

func (d *draft) commit() error {
	if d.err != nil {
		return d.err
	}
	if err := d.file.Sync(); err != nil {
		return err
	}
	return os.Rename(d.file.Name(), d.target)
}

// discard must be called in the end, also after commit.
func (d *draft) discard() {
	if d.file != nil {
		_, _ = d.file.Close(), os.Remove(d.file.Name())
	}
}

func isOwn(info fs.FileInfo) bool {
	owner, known := info.Sys().(*syscall.Stat_t)
	return !known || int(owner.Uid) == os.Geteuid()
}
