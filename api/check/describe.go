package main

import (
	"fmt"
	"go/types"
	"strings"
)

const module = "github.com/credbroker/credbroker/"

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

// describe returns one line for each thing that an importer can depend on, such
// that a compatible change only adds lines.
func describe(pkg *types.Package) []string {
	d := describer{pkg: pkg, seen: map[*types.TypeName]bool{}}
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		switch object := object.(type) {
		case *types.Const:
			d.add(object, "const %s = %s", d.text(object.Type()), object.Val().ExactString())
		case *types.Var:
			d.add(object, "var %s", d.text(object.Type()))
		case *types.Func:
			d.add(object, "%s", d.text(object.Type()))
		case *types.TypeName:
			d.declared(object)
		}
	}
	return d.lines
}

type describer struct {
	pkg   *types.Package
	seen  map[*types.TypeName]bool
	lines []string
}

func (d *describer) add(object types.Object, format string, args ...any) {
	d.lines = append(d.lines, shortPath(object.Pkg())+"."+object.Name()+": "+fmt.Sprintf(format, args...))
}

func shortPath(pkg *types.Package) string { return strings.TrimPrefix(pkg.Path(), module) }

func (d *describer) declared(name *types.TypeName) {
	if d.seen[name] {
		return
	}
	d.seen[name] = true
	t := name.Type()
	if name.IsAlias() {
		d.add(name, "type = %s", d.text(t))
		return
	}
	switch under := t.Underlying().(type) {
	case *types.Struct:
		d.add(name, "type struct")
		if types.Comparable(t) {
			d.add(name, "comparable")
		}
		for field := range under.Fields() {
			if field.Exported() {
				d.add(name, "field %s %s", field.Name(), d.text(field.Type()))
			}
		}
	case *types.Interface:
		d.add(name, "type interface")
		// A new method breaks whoever implements it. Generated interfaces grow with each RPC.
		if !strings.HasPrefix(shortPath(name.Pkg()), "proto/") {
			d.add(name, "number of methods %d", under.NumMethods())
		}
	default:
		d.add(name, "type %s", d.text(under))
	}
	for receiver, set := range map[string]types.Type{"method": t, "pointer method": types.NewPointer(t)} {
		for method := range types.NewMethodSet(set).Methods() {
			if method.Obj().Exported() {
				d.add(name, "%s %s%s", receiver, method.Obj().Name(), strings.TrimPrefix(d.text(method.Type()), "func"))
			}
		}
	}
}

func (d *describer) text(t types.Type) string { return types.TypeString(d.bare(t), shortPath) }

// bare returns a type without the names of parameters, which callers cannot depend on.
func (d *describer) bare(t types.Type) types.Type {
	switch t := types.Unalias(t).(type) {
	case *types.Pointer:
		return types.NewPointer(d.bare(t.Elem()))
	case *types.Slice:
		return types.NewSlice(d.bare(t.Elem()))
	case *types.Map:
		return types.NewMap(d.bare(t.Key()), d.bare(t.Elem()))
	case *types.Signature:
		if t.TypeParams().Len() > 0 { // Type parameters cannot be bound twice.
			return t
		}
		return types.NewSignatureType(nil, nil, nil, d.bareTuple(t.Params()), d.bareTuple(t.Results()), t.Variadic())
	case *types.Named:
		d.reached(t.Obj())
		return t
	default:
		return t
	}
}

func (d *describer) bareTuple(tuple *types.Tuple) *types.Tuple {
	var unnamed []*types.Var
	for v := range tuple.Variables() {
		unnamed = append(unnamed, types.NewParam(0, nil, "", d.bare(v.Type())))
	}
	return types.NewTuple(unnamed...)
}

// reached describes an internal type that a client package hands out, such as secret.Value.
// Those in the server's packages are only for our own commands.
func (d *describer) reached(name *types.TypeName) {
	if pkg := name.Pkg(); pkg != nil && strings.HasPrefix(pkg.Path(), module+"internal/") && strings.HasPrefix(shortPath(d.pkg), "client") {
		d.declared(name)
	}
}
