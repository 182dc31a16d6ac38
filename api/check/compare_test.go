package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"strings"
	"testing"
)

// Each part is a package's path and its source. The last one is public, and imports the first.
const withInternal = `internal/store
package store
type Lease struct { ID string; Owner *Owner; hidden }
type hidden struct { Promoted int }
type Owner struct { Name string }
func (Owner) Valid(strict bool) bool { return true }
type Unexposed struct { Field int }
type Page struct { Size int }
type Copy struct { Name string }
func (Copy) Valid(strict bool) bool { return true }
---
broker
package broker
import s "internal/store"
type Page struct { Size int }
func Leases(Page) <-chan s.Lease { return nil }
func Transfer(*s.Owner) {}
`

type oneImport struct{ pkg *types.Package }

func (i oneImport) Import(string) (*types.Package, error) { return i.pkg, nil }

func describePackages(t *testing.T, text string) []string {
	t.Helper()
	var last *types.Package
	for part := range strings.SplitSeq(text, "---\n") {
		path, source, _ := strings.Cut(part, "\n")
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "a.go", source, 0)
		if err != nil {
			t.Fatal(err)
		}
		last, err = (&types.Config{Importer: oneImport{last}}).Check(module+path, files, []*ast.File{file}, nil)
		if err != nil {
			t.Fatal(err)
		}
	}
	return describe(last)
}

func TestInternalTypesMayMoveButNotShrink(t *testing.T) {
	baseline := describePackages(t, withInternal)
	for _, c := range []struct{ name, from, to, lost string }{
		{"moved package", "internal/store", "broker/internal/leases", ""},
		{"renamed type", "Owner struct", "Owner = Holder\ntype Holder struct", ""},
		{"exported type becomes an alias", "type Page struct { Size int }\nfunc", "type Page = s.Page\nfunc", ""},
		{"type that nothing exposes", "Field int", "", ""},
		{"removed field", "ID string;", "", "store.Lease: field ID"},
		{"removed promoted field", "Promoted int", "", "store.Lease: field Promoted"},
		{"removed field two types deep", "Owner struct { Name string }", "Owner struct {}", "store.Owner: field Name"},
		{"changed method", "(Owner) Valid(strict bool)", "(Owner) Valid()", "store.Owner: method Valid"},
		{"alias of a poorer type", "type Page struct { Size int }\nfunc", "type Page = s.Copy\nfunc", "Page: field Size"},
		{"one type becomes two", "*s.Owner", "*s.Copy", "is now both"},
	} {
		t.Run(c.name, func(t *testing.T) {
			after := strings.ReplaceAll(withInternal, c.from, c.to)
			if after == withInternal {
				t.Fatal("the case changes nothing")
			}
			lost := strings.Join(missing(baseline, describePackages(t, after)), "\n")
			if (lost == "") != (c.lost == "") || !strings.Contains(lost, c.lost) {
				t.Errorf("lost %q, want %q", lost, c.lost)
			}
		})
	}
}
