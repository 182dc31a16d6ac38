// Package bootstrap reads a machine's boot data, adds files to it, and writes the
// stubs that fetch it. Its errors are *fault.Error, and quote none of the data.
package bootstrap

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/printable"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

const (
	// MaxData is the limit on boot data, in bytes, when it is unpacked and has its files.
	MaxData = 1 << 20
	// maxNodes is the limit on keys and values in a cloud-config or an Ignition config.
	maxNodes = 40_000
	// maxUserData is EC2's limit.
	maxUserData = 16 << 10
)

var (
	errTooLarge = invalid("the boot data is over the limit of %d MiB, as it came, unpacked or with its files", MaxData>>20)
	errClash    = invalid("the boot data already has a file at the path of one from a Secret; remove it there")

	gzipMagic = []byte{0x1f, 0x8b}

	cloudInitStart = regexp.MustCompile(
		`(?i)^(#cloud-config|#cloud-boothook|#!|#include|#part-handler|## *template: *jinja)`)
	mimeStart  = regexp.MustCompile(`(?i)^(From \S.*\n)?(Content-Type|MIME-Version):`)
	unixScript = regexp.MustCompile(`(?i)^(#!|#cloud-boothook|Content-Type:|MIME-Version:|From )[^\r\n]*\n`)
	ownerForm  = regexp.MustCompile(`^(\w[\w.-]{0,31})(?::(\w[\w.-]{0,31}))?$`)
)

func invalid(format string, args ...any) *fault.Error {
	return fault.New(fault.InvalidRequest, format, args...)
}

// Data is boot data that has been checked.
type Data struct {
	text []byte
	// ignition is the spec's version, or "" for cloud-init.
	ignition string
}

// Format returns what Cluster API calls the data's kind.
func (d Data) Format() string {
	if d.ignition != "" {
		return "ignition"
	}
	return "cloud-config"
}

// Parse unpacks and checks boot data.
func Parse(raw []byte) (Data, error) {
	raw, err := unpack(raw, MaxData)
	if err != nil {
		return Data{}, err
	}
	text, err := textfile.ReadAll("the boot data", bytes.NewReader(raw), MaxData)
	if err != nil {
		return Data{}, invalid("%v", err)
	}
	if unixScript.Match(raw) {
		text = raw // Its first line ends in a bare LF, so any later carriage return is there on purpose.
	}
	d := Data{text: bytes.TrimLeft(text, " \t\n")}
	switch {
	case bytes.HasPrefix(d.text, []byte("{")):
		d.ignition, err = checkIgnition(d.text)
		return d, err
	case plainCloudConfig.Match(d.text):
		_, err := cloudConfig(d.text, maxNodes)
		return d, err
	case cloudInitStart.Match(d.text), mimeStart.Match(d.text):
		_, err := partsOf(d.text)
		return d, err
	}
	return Data{}, invalid("the boot data is neither Ignition's JSON nor cloud-init's user data, " +
		"which begins with a line such as #cloud-config, ## template: jinja, #! or a MIME header")
}

// unpack undoes gzip, if the data is in it. It refuses more than limit bytes, packed or not.
func unpack(raw []byte, limit int) ([]byte, error) {
	if len(raw) > limit {
		return nil, errTooLarge
	}
	if !bytes.HasPrefix(raw, gzipMagic) {
		return raw, nil
	}
	packed, err := gzip.NewReader(bytes.NewReader(raw))
	if err == nil {
		raw, err = io.ReadAll(io.LimitReader(packed, int64(limit)+1))
	}
	if len(raw) > limit {
		return nil, errTooLarge
	}
	if err != nil {
		return nil, invalid("the boot data begins as gzip, but is damaged or cut short")
	}
	return raw, nil
}

// A File is a file to add to the boot data.
type File struct {
	Path, User, Group string
	Mode              int
	Content           secret.Value
}

// NewFile checks where a file is to go. An empty owner is root, and an empty mode 0600.
func NewFile(name, owner, mode string) (File, error) {
	f := File{Path: name, User: "root", Group: "root", Mode: 0o600}
	isCanonical := path.IsAbs(name) && name == path.Clean(name) && name == strings.TrimSpace(name)
	if !isCanonical || name == "/" || len(name) > 1024 || !printable.Is(name) {
		return File{}, invalid("a file's path must be absolute and on one line, " +
			"with no . or .. in it, and of at most 1024 bytes")
	}
	if owner != "" {
		parts := ownerForm.FindStringSubmatch(owner)
		if parts == nil {
			return File{}, invalid("a file's owner must be USER or USER:GROUP, of letters, digits, _, - and .")
		}
		f.User, f.Group = ownerName(parts[1]), ownerName(parts[2])
	}
	if mode != "" {
		bits, err := strconv.ParseUint(strings.TrimPrefix(mode, "0o"), 8, 9)
		if err != nil {
			return File{}, invalid("a file's mode must be in octal, from 0000 to 0777")
		}
		f.Mode = int(bits)
	}
	return f, nil
}

func ownerName(name string) string {
	if name == "" || name == "0" {
		return "root"
	}
	return name
}

// With returns the data as the machine is to get it, with the files added.
func (d Data) With(files []File) (text []byte, err error) {
	added := 0
	for _, f := range files {
		added += base64.StdEncoding.EncodedLen(len(f.Content.Reveal()))
	}
	switch {
	case len(files) == 0:
		return d.text, nil
	case added > MaxData:
		return nil, errTooLarge
	case d.ignition != "":
		text, err = addToIgnition(d, files)
	default:
		text, err = addToCloudInit(d.text, files)
	}
	if len(text) > MaxData {
		return nil, errTooLarge
	}
	return text, err
}

// Fit refuses what is too large to be user data.
func Fit(what string, userData []byte) error {
	if len(userData) > maxUserData {
		return invalid("%s has %d bytes, over the limit of %d KiB for user data", what, len(userData), maxUserData>>10)
	}
	return nil
}

// A Source is where a stub fetches the data from.
type Source struct {
	URL string
	// Ticket, unless empty, goes in a header if it can, and else at the end of the URL.
	Ticket secret.Value
	// CA, unless nil, signs the certificate of the URL's server. Only an Ignition stub can carry it.
	CA []byte
}

// Stub returns user data that fetches content, which With has returned.
func (d Data) Stub(from Source, content []byte) []byte {
	if d.ignition != "" {
		return ignitionStub(d.ignition, from, content)
	}
	return []byte("#include-once\n" + from.withTicket() + "\n")
}

func (s Source) withTicket() string {
	if s.Ticket.Empty() {
		return s.URL
	}
	return s.URL + "/" + s.Ticket.Reveal()
}
