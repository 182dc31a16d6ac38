package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/credbroker/credbroker/internal/text/pemfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string, mode os.FileMode) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), mode))
}

// newJob has two platforms, whose programs each hold their own path.
func newJob(t *testing.T, mode os.FileMode, changed time.Time) job {
	t.Helper()
	j := job{
		name: "registry.example/credbroker:1.2.3", license: "../../LICENSE",
		programs: t.TempDir(), output: filepath.Join(t.TempDir(), "image.tar"),
	}
	for _, program := range []string{"arm64/credbroker", "arm64/credctl", "amd64/credbroker", "amd64/credctl"} {
		path := filepath.Join(j.programs, "linux", program)
		write(t, path, program, mode)
		must(t, os.Chtimes(path, changed, changed))
	}
	return j
}

func build(t *testing.T, j job) ([]byte, v1.Hash) {
	t.Helper()
	digest, err := j.run()
	must(t, err)
	archive, err := os.ReadFile(j.output)
	must(t, err)
	return archive, digest
}

type member struct {
	*tar.Header
	text string
}

// untar also wants that no member tells when or by whom it was made.
func untar(t *testing.T, r io.Reader) map[string]member {
	t.Helper()
	members := map[string]member{}
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return members
		}
		must(t, err)
		if header.ModTime.Unix() != 0 || header.Uname != "" {
			t.Errorf("%s has the time %v and the owner %q", header.Name, header.ModTime, header.Uname)
		}
		text, err := io.ReadAll(archive)
		must(t, err)
		members[filepath.Join("/", header.Name)] = member{header, string(text)} //nolint:gosec // Nothing is extracted.
	}
}

// readImages checks an archive's digests and names, and returns its images by platform.
func readImages(t *testing.T) map[string]v1.Image {
	t.Helper()
	archive, digest := build(t, newJob(t, 0o600, time.Now()))
	dir := t.TempDir()
	for name, m := range untar(t, bytes.NewReader(archive)) {
		if m.Typeflag == tar.TypeReg {
			write(t, dir+name, m.text, 0o600)
		}
	}
	top, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	must(t, validate.Index(top))
	listed, err := top.IndexManifest()
	must(t, err)
	names := map[string]string{
		"org.opencontainers.image.ref.name": "1.2.3", "io.containerd.image.name": "registry.example/credbroker:1.2.3",
	}
	if len(listed.Manifests) != 1 || !maps.Equal(listed.Manifests[0].Annotations, names) {
		t.Fatalf("index.json lists %+v", listed.Manifests)
	}

	index, err := top.ImageIndex(digest)
	must(t, err)
	listed, err = index.IndexManifest()
	must(t, err)
	images := map[string]v1.Image{}
	for _, manifest := range listed.Manifests {
		if manifest.MediaType != types.OCIManifestSchema1 {
			t.Errorf("a manifest has the type %s", manifest.MediaType)
		}
		images[manifest.Platform.String()], err = index.Image(manifest.Digest)
		must(t, err)
	}
	return images
}

func TestEachPlatformHasItsOwnPrograms(t *testing.T) {
	images := readImages(t)
	if got := slices.Sorted(maps.Keys(images)); !slices.Equal(got, []string{"linux/amd64", "linux/arm64"}) {
		t.Fatalf("the platforms are %q", got)
	}
	for platform, image := range images {
		config, err := image.ConfigFile()
		must(t, err)
		if config.Platform().String() != platform || config.Created.Unix() != 0 {
			t.Errorf("the image for %s says that it is for %s, from %v", platform, config.Platform(), config.Created)
		}
		files := untar(t, mutate.Extract(image))
		for _, name := range []string{"credbroker", "credctl"} {
			got := files["/usr/local/bin/"+name]
			if got.text != config.Architecture+"/"+name || got.Mode != 0o755 || got.Uid != 0 {
				t.Errorf("%s has the program %q, as %+v", platform, got.text, got.Header)
			}
		}
	}
}

func TestTheImageIsLikeTheDockerfiles(t *testing.T) {
	text, err := os.ReadFile("../Dockerfile")
	must(t, err)
	_, stage, _ := strings.Cut(string(text), "FROM scratch\n")
	image := readImages(t)["linux/amd64"]
	config, err := image.ConfigFile()
	must(t, err)

	want := "ENV " + strings.Join(config.Config.Env, " ") + "\nUSER " + config.Config.User + "\n"
	for port := range config.Config.ExposedPorts {
		want += "EXPOSE " + strings.TrimSuffix(port, "/tcp") + "\n"
	}
	want += `ENTRYPOINT ["` + strings.Join(config.Config.Entrypoint, `", "`) + "\"]\n"
	copyLine := regexp.MustCompile(`COPY --from=build (?:--chown=(\S+) )?(\S+) (\S+)\n`)
	if got := copyLine.ReplaceAllString(stage, ""); got != want {
		t.Errorf("the Dockerfile has\n%sand the image\n%s", got, want)
	}

	files := untar(t, mutate.Extract(image))
	for _, match := range copyLine.FindAllStringSubmatch(stage, -1) {
		owned, source, path := match[1] != "", match[2], match[3]
		if strings.HasSuffix(path, "/") && !strings.HasSuffix(source, "/") {
			path += filepath.Base(source)
		}
		got, found := files[filepath.Clean(path)]
		if !found || owned != (got.Uid == 65532 && got.Gid == 65532) {
			t.Errorf("for %sthe image has %+v", match[0], got.Header)
		}
	}
}

func TestTheImageTrustsThePublicCAs(t *testing.T) {
	files := untar(t, mutate.Extract(readImages(t)["linux/arm64"]))
	var names []string
	for _, der := range pemfile.DER([]byte(files["/etc/ssl/certs/ca-certificates.crt"].text)) {
		certificate, err := x509.ParseCertificate(der)
		must(t, err)
		names = append(names, certificate.Subject.CommonName)
	}
	for _, want := range []string{"Amazon Root CA 1", "DigiCert Global Root G2", "GTS Root R1", "ISRG Root X1"} {
		if !slices.Contains(names, want) {
			t.Errorf("%s is missing from %q", want, names)
		}
	}
}

func TestOnlyTheProgramsContentsCount(t *testing.T) {
	first, _ := build(t, newJob(t, 0o600, time.Now()))
	other := newJob(t, 0o755, time.Now().Add(-1000*time.Hour))
	if second, _ := build(t, other); !bytes.Equal(first, second) {
		t.Error("another directory, mode and time gave other bytes")
	}
	write(t, filepath.Join(other.programs, "linux/arm64/credctl"), "changed", 0o755)
	if third, _ := build(t, other); bytes.Equal(first, third) {
		t.Error("another program gave the same bytes")
	}
}

func TestABadJobKeepsTheLastArchive(t *testing.T) {
	for want, spoil := range map[string]func(j *job){
		"REGISTRY/NAME:TAG":        func(j *job) { j.name = "Registry.example/Credbroker:1+2" },
		"of the form OS/ARCH":      func(j *job) { j.programs = t.TempDir() },
		"no-such-license":          func(j *job) { j.license = "no-such-license" },
		"linux/arm64: there is no": func(j *job) { must(t, os.Remove(filepath.Join(j.programs, "linux/arm64/credbroker"))) },
	} {
		j := newJob(t, 0o600, time.Now())
		write(t, j.output, "the last", 0o600)
		spoil(&j)
		if _, err := j.run(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if kept, _ := os.ReadFile(j.output); string(kept) != "the last" {
			t.Errorf("%s: the last archive is lost", want)
		}
	}
}
