package intercept

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/dev/throwaway"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func linesOf(file []byte) []string {
	return slices.Sorted(strings.FieldsFuncSeq(string(file), func(r rune) bool { return r == '\n' }))
}

// A reader may get the start of one version of the file, and the end of the next.
func TestLinesThatStayNeverMove(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // The same cases each time.
	file := []byte("# with no last newline")
	for range 40 {
		lines := []string{"127.0.0.1\tlocalhost"}
		for i := range 12 {
			if random.IntN(3) > 0 {
				lines = append(lines, fmt.Sprintf("127.1.2.3\t%s.test", strings.Repeat("a", 1+i*i%23+i)))
			}
		}
		next := arrange(file, lines)
		if want := slices.Compact(slices.Sorted(slices.Values(lines))); !slices.Equal(linesOf(next), want) {
			t.Fatalf("%q became %q, want the lines %q", file, next, want)
		}
		before := linesOf(file)
		for split := 0; split < min(len(file), len(next)); split += 7 {
			torn := linesOf(slices.Concat(file[:split], next[split:]))
			for _, line := range lines {
				if slices.Contains(before, line) && !slices.Contains(torn, line) {
					t.Fatalf("a reader of %q and then %q misses %q", file, next, line)
				}
			}
		}
		if again := arrange(next, lines); !bytes.Equal(again, next) {
			t.Fatalf("%q became %q with no change", next, again)
		}
		file = next
	}
	if len(file) > 1000 {
		t.Errorf("the file has grown to %d bytes", len(file))
	}
}

func testOptions(t *testing.T) Options {
	t.Helper()
	dir := t.TempDir()
	write(t, filepath.Join(dir, "system.crt"), string(throwaway.NewCA().PEM))
	t.Setenv("SSL_CERT_FILE", filepath.Join(dir, "system.crt"))
	t.Setenv("SSL_CERT_DIR", filepath.Join(dir, "none"))
	return Options{
		Dir: filepath.Join(dir, "shared"), StateDir: t.TempDir(), SystemHosts: filepath.Join(dir, "hosts"),
		Logger: slog.New(slog.DiscardHandler),
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, opts Options) *Service {
	t.Helper()
	s, err := New(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestStateIsKeptAndPrivate(t *testing.T) {
	opts := testOptions(t)
	first := start(t, opts)
	const earlier = "127.9.9.9\tapi.cloud.test\n"
	write(t, filepath.Join(opts.Dir, HostsFile), earlier)
	write(t, filepath.Join(opts.StateDir, listFile), "\xff damaged")
	second := start(t, opts)

	address := first.ports.address
	if address != second.ports.address || !address.IsLoopback() || netip.MustParsePrefix("127.0.0.0/16").Contains(address) {
		t.Errorf("the address was %s, and then %s", address, second.ports.address)
	}
	if !first.authority.certificate.Equal(second.authority.certificate) {
		t.Error("the CA has changed")
	}
	if hosts, _ := os.ReadFile(filepath.Join(opts.Dir, HostsFile)); string(hosts) != earlier || second.Problem() == nil {
		t.Errorf("with no list, hosts became %q, and the problem is %v", hosts, second.Problem())
	}
	for path, want := range map[string]os.FileMode{
		opts.StateDir: 0o700, filepath.Join(opts.StateDir, authorityFile): 0o600, filepath.Join(opts.Dir, BundleFile): 0o644,
	} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: want mode %v, got %v, %v", path, want, info, err)
		}
	}
}

func TestBadDirectoriesAndFilesAreRefused(t *testing.T) {
	for want, spoil := range map[string]func(*Options){
		"could read the CA's key": func(o *Options) { o.StateDir = filepath.Join(o.Dir, "state") },
		"must be able to enter":   func(o *Options) { o.Dir = filepath.Join(o.StateDir, "shared") },
		"is damaged; remove it":   func(o *Options) { write(t, filepath.Join(o.StateDir, authorityFile), "text") },
		"no loopback address":     func(o *Options) { write(t, filepath.Join(o.StateDir, addressFile), "192.0.2.1") },
		"holds no certificate": func(o *Options) {
			write(t, o.SystemHosts, "text")
			o.ExtraCAFiles = []string{o.SystemHosts}
		},
	} {
		opts := testOptions(t)
		spoil(&opts)
		if _, err := New(t.Context(), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBadListsAreRefused(t *testing.T) {
	for want, host := range map[string]*pb.PairedHost{
		"not an origin":        {Origin: "https://a.test\n192.0.2.1 b.test"},
		"that it lacks":        {Origin: "https://a.test", CaIndexes: []uint32{0}},
		"raise --memory-limit": {Origin: "https://a.test", LoginUrls: []string{strings.Repeat("a", 1000)}},
	} {
		err := newTableBuilder(1000).add(&pb.WatchHostsResponse{Hosts: []*pb.PairedHost{host}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestPartsAboutOneOriginAreJoined(t *testing.T) {
	builder := newTableBuilder(1000)
	for i := range uint32(2) {
		login := fmt.Sprint("https://a.test/", i)
		host := &pb.PairedHost{Origin: "https://a.test", LoginUrls: []string{login}, CaIndexes: []uint32{i}}
		if err := builder.add(&pb.WatchHostsResponse{Certificates: [][]byte{[]byte(login)}, Hosts: []*pb.PairedHost{host}}); err != nil {
			t.Fatal(err)
		}
	}
	list := builder.table()
	if logins, cas := list.origins["https://a.test"].LoginURLs, list.names["a.test"].list(); len(logins) != 2 || len(cas) != 2 || cas[0] == cas[1] {
		t.Errorf("got the logins %q, and %d CAs", logins, len(cas))
	}
}
