// Package wholefile writes a file so that a reader, or a restart after a crash, finds all of it or none.
package wholefile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Replace gives a file new content and a mode, whatever the umask. It makes the file if it is missing.
func Replace(path string, content []byte, mode fs.FileMode) error {
	return write(path, content, mode, os.Rename)
}

// Create is Replace for a new file. If the file exists, it stays as it is, and the error is [fs.ErrExist].
func Create(path string, content []byte, mode fs.FileMode) error {
	return write(path, content, mode, os.Link)
}

// write fills a draft beside the file, and then has publish give it the file's name.
func write(path string, content []byte, mode fs.FileMode, publish func(draft, path string) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".credbroker-*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Chmod(mode), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return publish(draft.Name(), path)
}
