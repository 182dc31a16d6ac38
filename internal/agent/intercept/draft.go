package intercept

import "os"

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
