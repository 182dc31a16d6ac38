package main

import (
	"archive/tar"
	"io"
	"io/fs"
	"os"
	"time"
)

// epoch is the time of the image and of every file.
var epoch = time.Unix(0, 0).UTC()

// An entry is a member of a tar archive. It has nothing that differs between machines.
type entry struct {
	// name ends in a slash for a directory.
	name  string
	mode  int64
	owner int
	data  []byte
}

func directory(name string) entry         { return entry{name: name + "/", mode: 0o755} }
func file(name string, data []byte) entry { return entry{name: name, mode: 0o644, data: data} }

// readTree returns all that is under dir, in alphabetical order.
func readTree(dir string) (entries []entry, err error) {
	tree := os.DirFS(dir)
	err = fs.WalkDir(tree, ".", func(name string, found fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if found.IsDir() {
			entries = append(entries, directory(name))
			return nil
		}
		data, err := fs.ReadFile(tree, name)
		entries = append(entries, file(name, data))
		return err
	})
	return entries, err
}

func writeTar(w io.Writer, entries []entry) error {
	archive := tar.NewWriter(w)
	for _, e := range entries {
		// The writer takes the type from the name.
		header := &tar.Header{
			Name: e.name, Mode: e.mode, Uid: e.owner, Gid: e.owner, Size: int64(len(e.data)),
			ModTime: epoch, Format: tar.FormatUSTAR,
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(e.data); err != nil {
			return err
		}
	}
	return archive.Close()
}
