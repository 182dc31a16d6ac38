// Command image packs built programs into a container image, with no base image and no container engine.
// It writes an OCI image layout as a tar archive, and prints the image's digest. See 'make image'.
//
//	image -name REPOSITORY:TAG -license FILE -o FILE DIR
//
// DIR has the programs of each platform in OS/ARCH/. Only their names and contents count, so the same programs
// and the same Go release give the same bytes.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

// A job is one run of the command.
type job struct{ name, license, programs, output string }

func main() {
	var j job
	flag.StringVar(&j.name, "name", "", "the image's `REPOSITORY:TAG`")
	flag.StringVar(&j.license, "license", "LICENSE", "the `FILE` that becomes /LICENSE")
	flag.StringVar(&j.output, "o", "", "the `FILE` to write")
	flag.Parse()
	if flag.NArg() != 1 || j.output == "" {
		flag.Usage()
		os.Exit(2)
	}
	j.programs = flag.Arg(0)
	digest, err := j.run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
	fmt.Printf("%s: %s@%s\n", j.output, j.name, digest)
}

func (j job) run() (v1.Hash, error) {
	tag, err := name.NewTag(j.name, name.StrictValidation)
	if err != nil {
		return v1.Hash{}, fmt.Errorf("%q is not of the form REGISTRY/NAME:TAG: %w", j.name, err)
	}
	index, err := j.index(tag.TagStr())
	if err != nil {
		return v1.Hash{}, err
	}
	if err := writeArchive(j.output, index, tag); err != nil {
		return v1.Hash{}, err
	}
	return index.Digest()
}

// index has an image for each platform, in alphabetical order.
func (j job) index(version string) (v1.ImageIndex, error) {
	license, err := os.ReadFile(j.license)
	if err != nil {
		return nil, err
	}
	platforms, err := fs.Glob(os.DirFS(j.programs), "*/*")
	if err != nil {
		return nil, err
	}
	if len(platforms) == 0 {
		return nil, fmt.Errorf("%s has no directory of the form OS/ARCH", j.programs)
	}
	var index v1.ImageIndex = empty.Index
	for _, dir := range platforms {
		platform, err := v1.ParsePlatform(dir)
		if err != nil {
			return nil, err
		}
		programs, err := readTree(filepath.Join(j.programs, dir))
		if err != nil {
			return nil, err
		}
		image, err := newImage(platform, version, programs, license)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", dir, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	return index, nil
}

// writeArchive leaves the file at path as it was, unless it succeeds.
func writeArchive(path string, index v1.ImageIndex, tag name.Tag) error {
	stage, err := os.MkdirTemp(filepath.Dir(path), ".image-")
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	defer os.RemoveAll(stage)

	dir, err := layout.Write(filepath.Join(stage, "layout"), empty.Index)
	if err != nil {
		return err
	}
	// Tools that push look for the first name, and containerd for the second.
	names := map[string]string{"org.opencontainers.image.ref.name": tag.TagStr(), "io.containerd.image.name": tag.String()}
	if err := dir.AppendIndex(index, layout.WithAnnotations(names)); err != nil {
		return err
	}
	entries, err := readTree(string(dir))
	if err != nil {
		return err
	}

	archive, err := os.Create(filepath.Join(stage, "archive")) //nolint:gosec // Beside the user's own file.
	if err != nil {
		return err
	}
	if err := errors.Join(writeTar(archive, entries), archive.Close()); err != nil {
		return err
	}
	return os.Rename(archive.Name(), path)
}
