// Command check fails if the module has lost anything that another module could compile against, going by
// a baseline. With -write, it replaces the baseline. See 'make compat' and 'make baseline'.
//
// It is used in place of x/exp's apidiff, which knows a type of another package only by its path and name.
// That tool would refuse the move of an internal type, and would miss a field that such a type has lost.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	write := flag.Bool("write", false, "replace the baseline")
	flag.Parse()
	if err := run(flag.Arg(0), *write); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(baseline string, write bool) error {
	api, err := load()
	if err != nil {
		return err
	}
	if write {
		return os.WriteFile(baseline, []byte(strings.Join(api, "\n")+"\n"), 0o644) //nolint:gosec // A source file.
	}
	text, err := os.ReadFile(baseline) //nolint:gosec // The user's own file.
	if err != nil {
		return err
	}
	gone := missing(strings.Split(strings.TrimSpace(string(text)), "\n"), api)
	if len(gone) > 0 {
		return fmt.Errorf("removed or changed since %s:\n\t%s\nif the break is meant, run 'make baseline'",
			baseline, strings.Join(gone, "\n\t"))
	}
	return nil
}

// load describes every package that another module can import.
func load() ([]string, error) {
	paths, err := goList("-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	if err != nil {
		return nil, err
	}
	public := slices.DeleteFunc(strings.Fields(string(paths)), isInternal)
	out, err := goList(append([]string{"-export", "-json=ImportPath,Export"}, public...)...)
	if err != nil {
		return nil, err
	}
	var api []string
	for listed := json.NewDecoder(bytes.NewReader(out)); listed.More(); {
		var p struct{ ImportPath, Export string }
		if err := listed.Decode(&p); err != nil {
			return nil, err
		}
		// A package's export data holds all that it mentions of other packages.
		open := func(string) (io.ReadCloser, error) { return os.Open(p.Export) }
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(p.ImportPath)
		if err != nil {
			return nil, err
		}
		api = append(api, describe(pkg)...)
	}
	if len(api) == 0 {
		return nil, errors.New("found nothing exported; run this at the module's root")
	}
	slices.Sort(api)
	return slices.Compact(api), nil
}

func goList(args ...string) ([]byte, error) {
	cmd := exec.Command("go", append([]string{"list"}, args...)...) //nolint:gosec // The module's own packages.
	cmd.Stderr = os.Stderr
	return cmd.Output()
}
