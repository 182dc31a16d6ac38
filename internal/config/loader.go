package config

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/text/textfile"
)

const (
	maxFileSize = 64 << 20
	// A file read this soon after a write may be written again within the same
	// tick of the file system's clock, so its size and time prove nothing.
	settleTime = 2 * time.Second
)

// A Loader reads a directory of documents, and on later loads parses only the
// files that changed. It is not safe for concurrent use.
type Loader struct {
	root  string
	files map[string]*file
	// digest covers everything that the last load read, or failed to read.
	digest [sha256.Size]byte
	dirs   map[string]bool
}

type file struct {
	info     fs.FileInfo
	settled  bool
	digest   [sha256.Size]byte
	set      Set
	problems []Problem
}

// NewLoader returns a Loader for a directory, or for a single file.
func NewLoader(root string) *Loader { return &Loader{root: filepath.Clean(root)} }

// Load returns the documents and reports their problems. A set with errors is
// good only for finding more errors. If nothing differs from the last load, it
// says so, and checks and returns nothing. With reread, it trusts no file's size and time.
func (l *Loader) Load(reread bool, report *Report) (set *Set, changed bool) {
	s := scan{
		old: l.files, reread: reread, report: report,
		files: map[string]*file{}, dirs: map[string]bool{filepath.Dir(l.root): true},
	}
	if info, err := os.Stat(l.root); err != nil {
		s.unreadable(l.root, err)
	} else if info.IsDir() {
		s.directory(l.root, []fs.FileInfo{info})
	} else {
		s.file(l.root, info)
	}
	for i, issuer := range s.set.Issuers {
		s.set.Issuers[i] = s.withKeys(*issuer)
	}
	for i, template := range s.set.Templates {
		s.set.Templates[i] = s.templateWithKeys(template)
	}
	digest := sha256.Sum256(s.seen)
	changed = l.files == nil || digest != l.digest
	l.files, l.digest, l.dirs = s.files, digest, s.dirs
	if !changed {
		return nil, false
	}
	s.set.check(l.root, report)
	return &s.set, true
}

// Directories returns where a change could alter the result of the last load.
func (l *Loader) Directories() []string { return slices.Sorted(maps.Keys(l.dirs)) }

// A scan is one pass over the files.
type scan struct {
	old, files map[string]*file
	reread     bool
	report     *Report
	set        Set
	dirs       map[string]bool
	seen       []byte
}

func (s *scan) directory(dir string, parents []fs.FileInfo) {
	s.dirs[dir] = true
	entries, err := os.ReadDir(dir)
	if err != nil {
		s.unreadable(dir, err)
	}
	for _, entry := range entries {
		if len(s.set.Credentials) > maxCredentials { // The set will be refused, and the rest could fill the memory.
			return
		}
		// Hidden entries are editors' files, .git, and the kubelet's ..data.
		if strings.HasPrefix(entry.Name(), ".") || entry.Name() == "lost+found" {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		switch {
		case err != nil &&
			(isDocumentFile(path) || entry.Type()&fs.ModeSymlink != 0): // A link may have led to documents.
			s.unreadable(path, err)
		case err != nil:
		case info.IsDir():
			if !slices.ContainsFunc(parents, func(p fs.FileInfo) bool { return os.SameFile(p, info) }) {
				s.directory(path, append(parents, info))
			}
		case isDocumentFile(path) && info.Mode().IsRegular():
			s.file(path, info)
		}
	}
}

func isDocumentFile(path string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
}

func (s *scan) file(path string, info fs.FileInfo) {
	f := s.old[path]
	if f == nil || s.reread || !f.unchanged(info) {
		settled := time.Since(changeTime(info)) > settleTime
		text, err := textfile.Read(path, maxFileSize)
		if err != nil {
			s.unreadable(path, err)
			return
		}
		if digest := sha256.Sum256(text); f == nil || f.digest != digest {
			var report Report
			f = &file{digest: digest, set: parse(input{path: path}, text, &report)}
			f.problems = report.All()
		}
		f.info, f.settled = info, settled
	}
	s.files[path] = f
	s.seen = append(append(s.seen, path...), f.digest[:]...)
	s.report.Add(f.problems...)
	s.set.Issuers = append(s.set.Issuers, f.set.Issuers...)
	s.set.Credentials = append(s.set.Credentials, f.set.Credentials...)
	s.set.Operators = append(s.set.Operators, f.set.Operators...)
	s.set.Bootstraps = append(s.set.Bootstraps, f.set.Bootstraps...)
	s.set.Templates = append(s.set.Templates, f.set.Templates...)
}

func (f *file) unchanged(info fs.FileInfo) bool {
	return f.settled && os.SameFile(f.info, info) && f.info.Size() == info.Size() &&
		changeTime(f.info).Equal(changeTime(info))
}

func (s *scan) unreadable(path string, err error) {
	s.seen = append(s.seen, err.Error()...)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		s.report.Errorf(Origin{File: path}, "", "cannot be read: %v", pathErr.Err)
		return
	}
	s.report.Errorf(Origin{File: path}, "", "%s", strings.TrimPrefix(err.Error(), path+" "))
}

// withKeys returns a copy of an Issuer with the files that it names read in.
func (s *scan) withKeys(i Issuer) *Issuer {
	i.inline()
	read := func(field, path string, inline []byte) []byte {
		if path == "" {
			return inline
		}
		s.dirs[filepath.Dir(path)] = true
		text, err := textfile.Read(path, textfile.KeyLimit)
		if err != nil {
			s.seen = append(s.seen, err.Error()...)
			s.report.Errorf(i.Origin, field, "%v (a relative path starts at this document's directory)", err)
		}
		digest := sha256.Sum256(text)
		s.seen = append(s.seen, digest[:]...)
		return text
	}
	if jwt := i.Spec.JWT; jwt != nil {
		i.JWKS = read("spec.jwt.jwksFile", jwt.JWKSFile, i.JWKS)
		i.CA = read("spec.jwt.caFile", jwt.CAFile, i.CA)
	} else if x509 := i.Spec.X509; x509 != nil {
		i.CA = read("spec.x509.caFile", x509.CAFile, i.CA)
	}
	return &i
}
