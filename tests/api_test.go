package tests

import (
	"flag"
	"fmt"
	"go/constant"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

const modulePath = "github.com/tapedeck/tapedeck/"

var updateBaseline = flag.Bool("update", false, "rewrite the baseline of the Go API")

// promisedPackages are kept whole by later releases. So are the types that they use, with their constants.
var promisedPackages = []string{
	"archive",
	"cluster/client",
	"cluster/client/resume",
	"cluster/clustertest",
	"cluster/model",
}

// Each line of the baseline must still be true. Additions break nobody.
func TestBaselineOfTheGoAPI(t *testing.T) {
	t.Parallel()
	var present []string
	for object := range namesInUse(importPackages(t, promisedPackages...)) {
		present = append(present, promisesOf(object)...)
	}
	slices.Sort(present)

	const baseline = "testdata/go-api.txt"
	if *updateBaseline {
		harness.Must(t, os.WriteFile(baseline, []byte(strings.Join(present, "\n")+"\n"), 0o644))
	}
	for line := range strings.Lines(string(contentOf(t, baseline))) {
		promised := strings.TrimSpace(line)
		if !slices.Contains(present, promised) {
			t.Errorf("removed or changed: %s", promised)
		}
	}
}

func TestAUserOfTheClientNeedsNoOtherImport(t *testing.T) {
	t.Parallel()
	own := importPackages(t, "cluster/client", "cluster/client/resume")
	offered := exportedNames(own[0])
	borrowed := 0
	for needed := range namesInUse(own) {
		if slices.Contains(own, needed.Pkg()) {
			continue
		}
		borrowed++
		if !slices.ContainsFunc(offered, func(name types.Object) bool { return meanTheSame(name, needed) }) {
			t.Errorf("package client has no name for %s.%s", shortPath(needed.Pkg()), needed.Name())
		}
	}
	if borrowed == 0 {
		t.Error("found none of the names that the client takes from other packages")
	}
}

// meanTheSame reports whether two names are of the same type, or are the same constant.
func meanTheSame(a, b types.Object) bool {
	if !types.Identical(a.Type(), b.Type()) {
		return false
	}
	switch a := a.(type) {
	case *types.TypeName:
		_, isType := b.(*types.TypeName)
		return isType
	case *types.Const:
		b, isConstant := b.(*types.Const)
		return isConstant && constant.Compare(a.Val(), token.EQL, b.Val())
	}
	return false
}

// importPackages compiles packages of this module, and returns their types in the same order.
func importPackages(t *testing.T, paths ...string) []*types.Package {
	list := exec.Command("go", "list", fmt.Sprintf("-race=%t", harness.Race), "-buildvcs=false",
		"-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}")
	for _, path := range paths {
		list.Args = append(list.Args, modulePath+path)
	}
	list.Stderr = t.Output()
	compiled := map[string]string{}
	for line := range strings.Lines(string(succeeds(list.Output())(t))) {
		path, file, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		compiled[path] = file
	}
	open := func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) }
	loader := importer.ForCompiler(token.NewFileSet(), "gc", open)

	// Importing a package brings in only those names of others that it mentions, which leaves out constants.
	for path := range compiled {
		if strings.HasPrefix(path, modulePath) {
			succeeds(loader.Import(path))(t)
		}
	}
	var packages []*types.Package
	for _, path := range paths {
		packages = append(packages, succeeds(loader.Import(modulePath+path))(t))
	}
	return packages
}

func exportedNames(p *types.Package) (objects []types.Object) {
	for _, name := range p.Scope().Names() {
		if token.IsExported(name) {
			objects = append(objects, p.Scope().Lookup(name))
		}
	}
	return objects
}

// nameSet holds names that are declared at the top level of this module's packages.
type nameSet map[types.Object]bool

// namesInUse returns the packages' exported names, each type of this module that can be reached from
// those through signatures, fields and methods, and the constants of these types.
func namesInUse(packages []*types.Package) nameSet {
	names := nameSet{}
	for _, p := range packages {
		for _, object := range exportedNames(p) {
			names.addTypesIn(object.Type())
			names[object] = true
		}
	}
	return names
}

func (names nameSet) addTypesIn(of types.Type) {
	switch of := types.Unalias(of).(type) {
	case *types.Named:
		names.addNamed(of)
	case *types.Struct:
		for field := range of.Fields() {
			if field.Exported() {
				names.addTypesIn(field.Type())
			}
		}
	case *types.Interface:
		for method := range of.Methods() {
			names.addTypesIn(method.Type())
		}
	case *types.Signature:
		names.addTypesIn(of.Params())
		names.addTypesIn(of.Results())
	case *types.Tuple:
		for variable := range of.Variables() {
			names.addTypesIn(variable.Type())
		}
	case *types.Map:
		names.addTypesIn(of.Key())
		names.addTypesIn(of.Elem())
	case interface{ Elem() types.Type }: // a pointer, slice, array or channel
		names.addTypesIn(of.Elem())
	}
}

func (names nameSet) addNamed(of *types.Named) {
	for argument := range of.TypeArgs().Types() {
		names.addTypesIn(argument)
	}
	home := of.Obj().Pkg()
	ours := home != nil && strings.HasPrefix(home.Path(), modulePath)
	if !ours || names[of.Obj()] {
		return
	}
	names[of.Obj()] = true
	names.addTypesIn(of.Underlying())
	for method := range types.NewMethodSet(types.NewPointer(of)).Methods() {
		if method.Obj().Exported() {
			names.addTypesIn(method.Type())
		}
	}
	for _, object := range exportedNames(home) {
		_, isConstant := object.(*types.Const)
		if isConstant && types.Identical(object.Type(), of) {
			names[object] = true
		}
	}
}

// promisesOf lists what a program may rely on in one exported name, each as a line.
func promisesOf(object types.Object) (promises []string) {
	name := shortPath(object.Pkg()) + "." + object.Name()
	add := func(format string, args ...any) { promises = append(promises, name+fmt.Sprintf(format, args...)) }
	of := object.Type()
	if name == "archive/catalog.NewestFormat" {
		return nil // it rises with each new format
	}
	if fixed, ok := object.(*types.Const); ok {
		add(" const %s = %s", spelled(of), fixed.Val().ExactString())
		return promises
	}
	if _, ok := object.(*types.TypeName); !ok {
		add(" %s", spelled(of))
		return promises
	}
	if _, alias := of.(*types.Alias); alias {
		add(" = %s", spelled(types.Unalias(of)))
		return promises
	}
	if types.Comparable(of) {
		add(" comparable")
	}
	if fields, ok := of.Underlying().(*types.Struct); ok {
		add(" struct")
		for i := range fields.NumFields() {
			if field := fields.Field(i); field.Exported() {
				add(".%s %s", field.Name(), strings.TrimSpace(spelled(field.Type())+" "+fields.Tag(i)))
			}
		}
	} else {
		add(" type %s", spelled(of.Underlying()))
	}
	ofValue := types.NewMethodSet(of)
	for method := range types.NewMethodSet(types.NewPointer(of)).Methods() {
		if f := method.Obj(); f.Exported() {
			add(".%s method %s", f.Name(), spelled(f.Type()))
			if ofValue.Lookup(f.Pkg(), f.Name()) != nil {
				add(".%s needs no pointer", f.Name())
			}
		}
	}
	return promises
}

func shortPath(p *types.Package) string { return strings.TrimPrefix(p.Path(), modulePath) }

// The compiler names results #rv1 and so on in a function that returns from within a range over a function.
var parameterName = regexp.MustCompile(`(\(|, )#?\w+ `)

// spelled leaves out parameters' names. An interface is spelled whole, since even a new method
// breaks its implementations.
func spelled(of types.Type) string {
	return parameterName.ReplaceAllString(types.TypeString(of, shortPath), "$1")
}
