package main

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	// user is the id of the image's user and of its group.
	user       = 65532
	entrypoint = "credbroker"
	programDir = "usr/local/bin"
	stateDir   = "var/lib/credbroker"
	// rootsFile is the first place where Go and the agent look for the system's CAs.
	rootsFile = "etc/ssl/certs/ca-certificates.crt"
)

// newImage returns the image for one platform. A test compares it with deploy/Dockerfile.
func newImage(platform *v1.Platform, version string, programs []entry, license []byte) (v1.Image, error) {
	if !slices.ContainsFunc(programs, func(program entry) bool { return program.name == entrypoint }) {
		return nil, errors.New("there is no program " + entrypoint)
	}
	var archive bytes.Buffer
	if err := writeTar(&archive, filesystem(programs, license)); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}

	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Created: v1.Time{Time: epoch}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:         fmt.Sprintf("%d:%d", user, user),
			Env:          []string{"PATH=/" + programDir, "STATE_DIRECTORY=/" + stateDir},
			ExposedPorts: map[string]struct{}{"8443/tcp": {}},
			Entrypoint:   []string{entrypoint},
			Labels:       map[string]string{"org.opencontainers.image.version": version},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: epoch}}})
}

func filesystem(programs []entry, license []byte) []entry {
	entries := []entry{
		file("LICENSE", license),
		directory("etc"), directory("etc/ssl"), directory("etc/ssl/certs"), file(rootsFile, publicRoots()),
		{name: "tmp/", mode: 0o755, owner: user},
		directory("var"), directory("var/lib"),
		{name: stateDir + "/", mode: 0o755, owner: user},
		directory("usr"), directory("usr/local"), directory(programDir),
	}
	for _, program := range programs {
		entries = append(entries, entry{name: programDir + "/" + program.name, mode: 0o755, data: program.data})
	}
	return entries
}

// publicRoots returns Mozilla's CAs for servers, as of the version in go.mod. It leaves out a CA that Mozilla
// trusts only for older certificates, since a PEM file cannot hold that limit.
func publicRoots() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}
