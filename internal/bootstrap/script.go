package bootstrap

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"mime"
	"path"
	"regexp"
	"slices"
	"strings"
)

// cloud-init follows includes before it runs anything, so it cannot include what a
// script has fetched. Where only the aws CLI can fetch the data, the stub is a
// boothook, and the data a script that puts each part where cloud-init will find it.

//go:embed boothook.sh
var boothook string

// A chunk fits a standard SSM parameter.
const (
	chunkSize = 4000
	maxChunks = 64
)

var (
	templateLine = regexp.MustCompile(`(?i)^## *template: *jinja[^\n]*\n\s*`)
	configStart  = regexp.MustCompile(`(?i)^#cloud-config(\s|$)`) // A remark may follow.
	mergeKey     = regexp.MustCompile(`\bmerge_(how|type)\b`)
)

// putFunction defines the shell function "put DIRECTORY PATH MODE BASE64", which writes one file.
const putFunction = `put() { (umask 022; mkdir -p "$root$1"); rm -f "$root$2"; ` +
	`printf %s "$4" | base64 -d >"$root$2"; chmod "$3" "$root$2"; }`

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// Installer returns cloud-init data and files as a script, in gzip and base64.
func (d Data) Installer(files []File) ([]byte, error) {
	if d.ignition != "" {
		return nil, invalid("Ignition cannot read from SSM; choose another storage")
	}
	parts, err := partsOf(d.text)
	if err != nil {
		return nil, err
	}
	if err := checkClashes(d.text, files); err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	var owners strings.Builder
	script := gzip.NewWriter(&packed) // A buffer cannot fail.
	write := func(name string, mode int, content []byte) {
		_, _ = fmt.Fprintf(script, "put %s %s %04o '", quote(path.Dir(name)), quote(name), mode)
		_, _ = script.Write(append(base64.StdEncoding.AppendEncode(nil, content), "'\n"...))
	}
	_, _ = script.Write([]byte(putFunction + "\n"))
	for i, p := range parts {
		kind := p.kind()
		hasMergeRules := p.header.Get("Merge-Type") != "" || p.header.Get("X-Merge-Type") != "" ||
			len(parts) > 1 && mergeKey.Match(p.body)
		switch {
		case kind == "" || hasMergeRules:
			return nil, invalid("part %d of the boot data cannot go through the aws CLI, "+
				"which suits cloud-config and scripts with no rules for merging; choose another storage", i+1)
		case kind == "cloud-config":
			write(fmt.Sprintf("/etc/cloud/cloud.cfg.d/99-zz-credbroker-%03d.cfg", i), 0o600, p.body)
		default:
			write(fmt.Sprintf("/var/lib/cloud/instance/scripts/part-credbroker-%03d", i), 0o700, p.body)
		}
	}
	for _, f := range files {
		write(f.Path, f.Mode, []byte(f.Content.Reveal()))
		if f.User != "root" || f.Group != "root" {
			fmt.Fprintf(&owners, "chown %s %s\n", quote(f.User+":"+f.Group), quote(f.Path))
		}
	}
	if owners.Len() > 0 { // The users do not exist yet, so a script sets the owners. It runs before the other scripts.
		write("/var/lib/cloud/instance/scripts/00-credbroker-owners", 0o700, []byte("#!/bin/sh\n"+owners.String()))
	}
	_ = script.Close()
	if packed.Len() > MaxData {
		return nil, errTooLarge
	}
	return base64.StdEncoding.AppendEncode(nil, packed.Bytes()), nil
}

// kind returns "cloud-config", "script", or "" for a part that an installer cannot place.
func (p part) kind() string {
	declared, _, _ := mime.ParseMediaType(p.header.Get("Content-Type"))
	body := bytes.TrimLeft(p.body, " \t\n")
	mayBeScript := slices.Contains([]string{"", "text/plain", "text/x-shellscript"}, declared)
	switch {
	case declared == "text/cloud-config", configStart.Match(templateLine.ReplaceAll(body, nil)):
		return "cloud-config"
	case mayBeScript && bytes.HasPrefix(p.body, []byte("#!")):
		return "script"
	}
	return ""
}

// Chunks cuts an installer up for SSM.
func Chunks(installer []byte) ([][]byte, error) {
	if len(installer) > maxChunks*chunkSize {
		return nil, invalid("the packed boot data is over the limit of %d chunks of %d bytes for SSM; "+
			"choose another storage", maxChunks, chunkSize)
	}
	return slices.Collect(slices.Chunk(installer, chunkSize)), nil
}

// ChunkNames returns the names of a prefix's parameters, which sort in their order.
func ChunkNames(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s/%02d", prefix, i))
	}
	return names
}

// An AWSSource is where the aws CLI finds an installer.
type AWSSource struct {
	Region, Endpoint string
	// Object is an s3:// URL. If it is empty, the installer is in Chunks parameters under Prefix.
	Object string
	Prefix string
	Chunks int
}

// Boothook returns the stub that fetches and runs an installer, with the machine's own role.
func Boothook(from AWSSource, installer []byte) []byte {
	options := "--region " + quote(from.Region)
	if from.Endpoint != "" {
		options += " --endpoint-url " + quote(from.Endpoint)
	}
	variables := fmt.Sprintf("object=%s prefix=%s chunks=%d sum=%x",
		quote(from.Object), quote(cmp.Or(from.Prefix, "-")), from.Chunks, sha256.Sum256(installer))
	return fmt.Appendf(nil, "#cloud-boothook\n#!/bin/sh\n%s\ncall() { aws %s \"$@\"; }\n%s",
		variables, options, strings.TrimPrefix(boothook, shellcheckLine))
}

const shellcheckLine = "# shellcheck shell=sh disable=SC2154,SC2046\n"
