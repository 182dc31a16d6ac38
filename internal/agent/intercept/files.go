package intercept

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
)

// These are the files that the controller gets.
const (
	HostsFile  = "hosts"
	BundleFile = "ca.crt"
)

// hostsLines returns the lines of the system's hosts file without the given names, and then a line for each of
// those. The names must be sorted.
func hostsLines(system string, address netip.Addr, names []string) (lines []string) {
	isIntercepted := func(name string) bool {
		_, found := slices.BinarySearch(names, canonical(name))
		return found
	}
	own := address.String()
	for line := range strings.Lines(system) {
		entry, _, _ := strings.Cut(line, "#")
		fields := strings.Fields(entry)
		if len(fields) < 2 || !slices.ContainsFunc(fields[1:], isIntercepted) {
			lines = append(lines, strings.TrimSpace(line))
			continue
		}
		// A client that got a second address for the name could go round the agent.
		if others := slices.DeleteFunc(fields[1:], isIntercepted); len(others) > 0 {
			lines = append(lines, fields[0]+"\t"+strings.Join(others, " "))
		}
	}
	for _, name := range names {
		lines = append(lines, own+"\t"+name)
	}
	return lines
}

// canonical returns a host name as the broker spells it.
func canonical(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

// arrange returns a file with the given lines, in which each line that old has too keeps its place. So a reader
// finds such a line whenever it reads, and in however many steps. A line that goes leaves empty lines,
// which new ones fill.
func arrange(old []byte, lines []string) []byte {
	missing := make(map[string]bool, len(lines))
	for _, line := range lines {
		missing[line] = line != ""
	}
	content := bytes.Repeat([]byte("\n"), len(old))
	offset := 0
	for line := range bytes.Lines(old) {
		text, whole := bytes.CutSuffix(line, []byte("\n"))
		if whole && missing[string(text)] {
			copy(content[offset:], text)
			missing[string(text)] = false
		}
		offset += len(line)
	}

	// New lines go only where the old file was empty, or after its end. In the place of a line that is
	// going, a reader could see the start of one and the end of the other.
	offset = 0
	for _, line := range lines {
		if !missing[line] {
			continue
		}
		missing[line] = false
		offset = findGap(old, offset, len(line)+1)
		end := offset + len(line) + 1
		if end > len(content) {
			content = append(content, bytes.Repeat([]byte("\n"), end-len(content))...)
		}
		copy(content[offset:], line)
		offset = end
	}
	return append(bytes.TrimRight(content, "\n"), '\n')
}

// findGap returns the first offset, from start on, at which size empty lines or the end of a file begin.
func findGap(file []byte, start, size int) int {
	run := 0
	for i := start; i < len(file); i++ {
		run++
		if isEmptyLine := file[i] == '\n' && (i == 0 || file[i-1] == '\n'); !isEmptyLine {
			run = 0
		}
		if run == size {
			return i + 1 - size
		}
	}
	if start <= len(file) && len(file) > 0 && file[len(file)-1] != '\n' {
		return len(file) + 1
	}
	return max(start, len(file))
}

// rewrite changes a file in place, since a mount of one file does not follow a rename.
// The file is never empty on the way, and is left alone if it is right.
func rewrite(path string, edit func(old []byte) []byte) error {
	file, err := os.OpenFile(path, os.O_RDWR|syscall.O_NOFOLLOW, 0) //nolint:gosec // The operator's directory.
	if errors.Is(err, fs.ErrNotExist) {
		return create(path, edit(nil))
	}
	if err != nil {
		return err
	}
	defer file.Close()
	old, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	content := edit(old)
	if bytes.Equal(content, old) {
		return nil
	}
	// The end goes first: a full disk then spoils nothing, and a new line is there before an old one goes.
	common := min(len(old), len(content))
	if _, err := file.WriteAt(content[common:], int64(common)); err != nil {
		return errors.Join(err, file.Truncate(int64(len(old))))
	}
	if _, err := file.WriteAt(content[:common], 0); err != nil {
		return err
	}
	return file.Truncate(int64(len(content)))
}

// makeSharedDir makes a directory that the controller's user can enter, whatever the umask. It changes none that exists.
func makeSharedDir(path string) error {
	const mode = 0o755
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if err := os.MkdirAll(path, mode); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

// create makes a whole file appear at once. Any user may read it, since a pod's containers have different ones.
func create(path string, content []byte) error {
	d := newDraft(path)
	defer d.discard()
	if _, err := d.Write(content); err != nil {
		return err
	}
	if err := d.file.Chmod(0o644); err != nil {
		return err
	}
	return d.commit()
}
