package audit

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
)

// A File is an append-only file that can be opened again after a rotation.
type File struct {
	path    string
	current atomic.Pointer[os.File]
	// writing lets Reopen close the old file without failing a write to it.
	writing chan struct{}
}

// OpenFile opens or creates the file at path, readable by its owner alone.
func OpenFile(path string) (*File, error) {
	f := &File{path: path, writing: make(chan struct{}, 1)}
	file, err := f.open()
	if err != nil {
		return nil, err
	}
	f.current.Store(file)
	return f, nil
}

func (f *File) Write(p []byte) (int, error) {
	f.writing <- struct{}{}
	defer func() { <-f.writing }()
	return f.current.Load().Write(p)
}

// Reopen moves on to the file that is at the path now. If that cannot be opened,
// writes go on to the old one.
func (f *File) Reopen() error {
	file, err := f.open()
	if err != nil {
		return err
	}
	old := f.current.Swap(file)
	go func() {
		f.writing <- struct{}{}
		<-f.writing
		_ = old.Close()
	}()
	return nil
}

// Close closes the file.
func (f *File) Close() error { return f.current.Load().Close() }

func (f *File) open() (*os.File, error) {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o600)
	if errors.Is(err, syscall.ENXIO) {
		return nil, fmt.Errorf("opening the audit log: %w; if it is a pipe, start its reader first", err)
	} else if err != nil {
		return nil, fmt.Errorf("opening the audit log: %w", err)
	}
	if endsInMidLine(f.path) {
		_, _ = file.WriteString("\n") // If this fails, so will the first entry.
	}
	return file, nil
}

// endsInMidLine reports whether a crash or a full disk cut the last line short.
func endsInMidLine(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return false
	}
	file, err := os.Open(path) //nolint:gosec // The operator's path.
	if err != nil {
		return false
	}
	defer file.Close()
	var last [1]byte
	_, err = file.ReadAt(last[:], info.Size()-1)
	return err == nil && last[0] != '\n'
}
