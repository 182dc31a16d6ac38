package intercept

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/netip"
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

func isOwn(info fs.FileInfo) bool {
	owner, known := info.Sys().(*syscall.Stat_t)
	return !known || int(owner.Uid) == os.Geteuid()
}

// loadState opens the state directory, and returns the address to answer on.
func (s *Service) loadState(opts Options) (address netip.Addr, err error) {
	if isWithin(opts.Dir, opts.StateDir) && !isWithin(opts.StateDir, opts.Dir) {
		return address, errors.New("it holds the directory of --intercept, which the controller must be able to enter")
	}
	s.state, err = openState(opts.StateDir)
	if err != nil {
		return address, err
	}
	if isWithin(opts.StateDir, opts.Dir) {
		return address, errors.New("it lies under --intercept, where the controller could read the CA's key")
	}
	if opts.Address.IsValid() {
		return opts.Address, nil
	}
	text, err := s.state.readOrMake(addressFile, chooseAddress)
	if err != nil {
		return address, err
	}
	address, err = netip.ParseAddr(strings.TrimSpace(string(text)))
	if err != nil || !address.IsLoopback() {
		return address, fmt.Errorf("%s holds no loopback address; remove it", s.state.path(addressFile))
	}
	return address, nil
}

// isWithin reports whether an existing directory is another, or lies under it.
func isWithin(inner, outer string) bool {
	outerInfo, err := os.Stat(outer)
	if err != nil {
		return false
	}
	inner, _ = filepath.Abs(inner)
	inner, _ = filepath.EvalSymlinks(inner)
	for ; inner != filepath.Dir(inner); inner = filepath.Dir(inner) {
		if info, err := os.Stat(inner); err == nil && os.SameFile(info, outerInfo) {
			return true
		}
	}
	return false
}

// chooseAddress returns one of 16 million, so that agents on one host can each have port 443.
// It leaves out 127.0.0.0/16, where systems have addresses of their own.
func chooseAddress() ([]byte, error) {
	part := func() int { return 1 + rand.N(254) } //nolint:gosec // It is no secret.
	return fmt.Appendf(nil, "127.%d.%d.%d\n", part(), part(), part()), nil
}
