package main

import (
	"fmt"
	"go/types"
	"strings"
)

const module = "github.com/credbroker/credbroker/"

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

// describe returns a line "SUBJECT: FACT" for each thing that an importer can depend on, such that
// a compatible change only adds lines. A subject is an exported name, as in client.New, or a type of this
// module that such a name exposes, as in ./internal/secret.Value.
func describe(pkg *types.Package) []string {
	d := describer{seen: map[*types.TypeName]bool{}}
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		subject := strings.TrimPrefix(pkg.Path(), module) + "." + name
		switch object := object.(type) {
		case *types.Const:
			d.add(subject, "const %s = %s", d.text(object.Type()), object.Val().ExactString())
		case *types.Var:
			d.add(subject, "var %s", d.text(object.Type()))
		case *types.Func:
			d.add(subject, "%s", d.text(object.Type()))
		case *types.TypeName:
			d.add(subject, "type %s", d.text(object.Type()))
		}
	}
	return d.lines
}

type describer struct {
	seen  map[*types.TypeName]bool
	lines []string
}

func (d *describer) add(subject, format string, args ...any) {
	d.lines = append(d.lines, subject+": "+fmt.Sprintf(format, args...))
}

// qualifier writes this module's packages as ./PATH, which is how a comparison knows them.
func qualifier(pkg *types.Package) string { return strings.Replace(pkg.Path(), module, "./", 1) }

// exposed describes a type that an exported name leads to, if the type is this module's.
func (d *describer) exposed(name *types.TypeName) {
	if d.seen[name] || name.Pkg() == nil || !strings.HasPrefix(name.Pkg().Path(), module) {
		return
	}
	d.seen[name] = true
	subject := qualifier(name.Pkg()) + "." + name.Name()
	t := name.Type()
	switch under := t.Underlying().(type) {
	case *types.Struct:
		d.add(subject, "struct")
		if types.Comparable(t) {
			d.add(subject, "comparable")
		}
		d.fields(subject, under)
	case *types.Interface:
		d.add(subject, "interface")
		// A new method breaks whoever implements the interface. Generated interfaces grow with each RPC.
		if !strings.HasPrefix(subject, "./proto/") {
			d.add(subject, "number of methods %d", under.NumMethods())
		}
	default:
		d.add(subject, "is %s", d.text(under))
	}
	d.methods(subject, "method", t)
	d.methods(subject, "pointer method", types.NewPointer(t))
}

// fields describes the exported fields, including those that an unexported embedded struct promotes.
func (d *describer) fields(subject string, s *types.Struct) {
	for field := range s.Fields() {
		if field.Exported() {
			d.add(subject, "field %s %s", field.Name(), d.text(field.Type()))
			continue
		}
		t := field.Type()
		if pointer, ok := t.(*types.Pointer); ok {
			t = pointer.Elem()
		}
		if inner, ok := t.Underlying().(*types.Struct); ok && field.Embedded() {
			d.fields(subject, inner)
		}
	}
}

func (d *describer) methods(subject, kind string, receiver types.Type) {
	for method := range types.NewMethodSet(receiver).Methods() {
		if method.Obj().Exported() {
			signature := strings.TrimPrefix(d.text(method.Type()), "func")
			d.add(subject, "%s %s%s", kind, method.Obj().Name(), signature)
		}
	}
}

func (d *describer) text(t types.Type) string { return types.TypeString(d.bare(t), qualifier) }

// bare returns a type without aliases and the names of parameters, which callers cannot depend on.
// On the way, it describes each of this module's types that it meets.
func (d *describer) bare(t types.Type) types.Type {
	switch t := types.Unalias(t).(type) {
	case *types.Pointer:
		return types.NewPointer(d.bare(t.Elem()))
	case *types.Slice:
		return types.NewSlice(d.bare(t.Elem()))
	case *types.Array:
		return types.NewArray(d.bare(t.Elem()), t.Len())
	case *types.Chan:
		return types.NewChan(t.Dir(), d.bare(t.Elem()))
	case *types.Map:
		return types.NewMap(d.bare(t.Key()), d.bare(t.Elem()))
	case *types.Signature:
		params, results := d.bareTuple(t.Params()), d.bareTuple(t.Results())
		if t.TypeParams().Len() > 0 { // Type parameters cannot be bound twice.
			return t
		}
		return types.NewSignatureType(nil, nil, nil, params, results, t.Variadic())
	case *types.Struct:
		for field := range t.Fields() {
			d.bare(field.Type())
		}
		return t
	case *types.Interface:
		for method := range t.Methods() {
			d.bare(method.Type())
		}
		return t
	case *types.Named:
		d.exposed(t.Obj())
		for argument := range t.TypeArgs().Types() {
			d.bare(argument)
		}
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
