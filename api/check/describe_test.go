package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"strings"
	"testing"
)

const before = `package client
const Limit = 1
var Default *Config
type Config struct { Addr string; Dial func(addr string) error; private int }
type Key struct { ID string }
type Source interface { Get() string }
func New(c Config, more ...string) (err error) { return nil }
func (Key) String() string { return "" }
`

func describeSource(t *testing.T, source string) []string {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "client.go", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := new(types.Config).Check(module+"client", files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return describe(pkg)
}

func TestOnlyBreaksLoseALine(t *testing.T) {
	baseline := describeSource(t, before)
	for _, c := range []struct{ name, from, to, lost string }{
		{"new function", "const", "func Open() {}\nconst", ""},
		{"new field", "Addr string", "Addr, Name string", ""},
		{"new method", "const", "func (*Key) Reset() {}\nconst", ""},
		{"renamed parameter", "c Config", "config Config", ""},
		{"renamed parameter of a field", "addr string", "host string", ""},
		{"private field", "private int", "other bool", ""},
		{"removed function", "func New", "func open", "client.New: func(./client.Config, ...string) error"},
		{"changed parameter", "...string", "[]string", "client.New:"},
		{"changed field", "Addr string", "Addr []string", "field Addr"},
		{"changed constant", "= 1", "= 2", "client.Limit:"},
		{"changed variable", "*Config", "Config", "client.Default:"},
		{"pointer receiver", "(Key)", "(*Key)", "client.Key: method String"},
		{"wider interface", "Get() string", "Get() string; Close()", "client.Source:"},
		{"no longer comparable", "ID string", "ID string; tags []string", "client.Key: comparable"},
	} {
		t.Run(c.name, func(t *testing.T) {
			after := strings.Replace(before, c.from, c.to, 1)
			if after == before {
				t.Fatal("the case changes nothing")
			}
			lost := strings.Join(missing(baseline, describeSource(t, after)), "\n")
			if (lost == "") != (c.lost == "") || !strings.Contains(lost, c.lost) {
				t.Errorf("lost %q, want %q", lost, c.lost)
			}
		})
	}
}
