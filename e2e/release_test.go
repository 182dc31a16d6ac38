//go:build e2e

package e2e

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// TestRelease does as the README and the guide say, outside the checkout: it clones,
// makes an archive, and runs a broker from that. The clone has only what is committed.
func TestRelease(t *testing.T) {
	w := newWorld(t)
	readme, guide := readPage(t, "README.md"), readPage(t, "docs/getting-started.md")
	checkout, err := filepath.Abs("..")
	w.Must(err)

	clone := w.goTerminal()
	clone.run(fmt.Sprintf("git clone -q --no-tags --depth 1 'file://%s' .", checkout))
	// Left out: 'make test' takes minutes, and .ci/run runs it.
	checkTour(t, clone.run(readme.take(t, "make demo", "make test", ": make test")))
	clone.run(guide.take(t, "make build"))
	commit := strings.TrimSpace(clone.run("git rev-parse --short HEAD"))
	Contains(t, clone.run("credctl --version"), "version "+commit)
	clone.run("make dist PLATFORMS=linux/" + runtime.GOARCH)
	if changes := clone.run("git status --porcelain"); changes != "" {
		t.Errorf("building changed the clone:\n%s", changes)
	}

	user := w.newTerminal()
	user.run(fmt.Sprintf("cp '%s'/dist/* .", clone.dir))
	out := user.run(guide.take(t, "sha256sum", "amd64", runtime.GOARCH))
	Contains(t, out, ".tar.gz: OK", ".tgz: OK")
	checkTour(t, out)
	user.checkUnpacked(commit)

	user.followGuide(guide)
	user.runAgent(guide)
	user.checkIssued(user.run(w.buildImporter(clone.dir)))
	readme.checkAllRun(t)
	guide.checkAllRun(t)
}

// goTerminal has the caller's Go and its caches, and downloads nothing.
func (w *world) goTerminal() *terminal {
	env := slices.DeleteFunc(os.Environ(), regexp.MustCompile(`^(CREDBROKER_|MAKE|MFLAGS=|GIT_|VERSION=)`).MatchString)
	return &terminal{w, w.t.TempDir(), append(env, "GOPROXY=off", "GOWORK=off")}
}

// checkTour wants the lines of the README's transcript, in their order. In them, ... stands for the rest of a line.
func checkTour(t *testing.T, out string) {
	t.Helper()
	rest := out
	for line := range strings.Lines(readPage(t, "README.md").take(t, "$ credctl placeholder")) {
		start, _, _ := strings.Cut(line, "...")
		var found bool
		_, rest, found = strings.Cut(rest, start)
		if !found {
			t.Fatalf("the README's line %q is missing, or out of order, in:\n%s", line, out)
		}
	}
	Contains(t, out, "AWS_SESSION_TOKEN=", "ENDPOINT_NOT_PAIRED", `"action":"Issue"`)
}

// checkUnpacked looks at the programs and the chart of a commit with no tag.
func (term *terminal) checkUnpacked(commit string) {
	t := term.w.t
	version := strings.TrimSpace(strings.TrimPrefix(term.run("credctl --version"), "credctl version "))
	if !regexp.MustCompile(`^\d+\.\d+\.\d+-dev\.g` + commit + `$`).MatchString(version) {
		t.Fatalf("the version of the commit %s is %q", commit, version)
	}
	term.run("ls credbroker/LICENSE credbroker/README.md credbroker/docs/getting-started.md credbroker_" + version + "_linux_*.tar.gz")
	for _, name := range []string{"credbroker", "credbroker-agent", "credctl"} {
		Contains(t, term.run(name+" --version"), version)
		program, err := elf.Open(filepath.Join(term.dir, "credbroker/bin", name))
		term.w.Must(err)
		if program.Section(".interp") != nil || program.Section(".symtab") != nil {
			t.Errorf("%s is not static and stripped", name)
		}
		term.w.Must(program.Close())
	}
	chart := "credbroker-" + version + ".tgz"
	Contains(t, term.run("helm show chart "+chart), "\nversion: "+version, "appVersion: "+version)
	Contains(t, term.run("helm template --include-crds credbroker "+chart), "kind: CustomResourceDefinition", "kind: Deployment", ":"+version)
}

const importerSource = `package main

import (
	"context"
	"fmt"
	"log"

	"github.com/credbroker/credbroker/client"
)

func main() {
	broker, err := client.New(client.ConfigFromEnv())
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()
	credential, err := broker.Issue(context.Background(), "env:MACHINE_ACME", "` + Endpoint + `")
	if err != nil {
		log.Fatal(err)
	}
	if credential.AWS.SecretAccessKey.Reveal() == "" {
		log.Fatal("the session has no secret")
	}
	fmt.Println(credential.AWS.AccessKeyID)
}
`

// buildImporter returns a program from a module of its own that imports the client.
func (w *world) buildImporter(clone string) string {
	term := w.goTerminal()
	term.dir = filepath.Dir(w.Write("importer/main.go", importerSource))
	// The clone's sums stand in for the checksum database.
	term.run(fmt.Sprintf(`go mod init example.com/controller
go mod edit -require github.com/credbroker/credbroker@v0.0.0 -replace 'github.com/credbroker/credbroker=%[1]s'
cp '%[1]s/go.sum' .
CGO_ENABLED=0 go build -mod=mod -trimpath -o controller .`, clone))
	return "'" + filepath.Join(term.dir, "controller") + "'"
}
