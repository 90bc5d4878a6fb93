package tests

import (
	"flag"
	"fmt"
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

// Each line of the baseline must still be true. Additions break nobody.
func TestBaselineOfTheGoAPI(t *testing.T) {
	t.Parallel()
	list := exec.Command("go", "list", fmt.Sprintf("-race=%t", harness.Race), "-buildvcs=false", "-export", "-deps", "-f", "{{.ImportPath}} {{.Name}} {{.Export}}",
		"../archive/...", "../cluster/...", "../consensus/...", "../replay/...", "../transport/...")
	list.Stderr = t.Output()
	compiled := map[string]string{}
	var public []string
	for line := range strings.Lines(string(succeeds(list.Output())(t))) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
		path, name := fields[0], fields[1]
		if compiled[path] = fields[2]; strings.HasPrefix(path, modulePath) && !isInternal(path) && name != "main" {
			public = append(public, path)
		}
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	var present []string
	for _, path := range public {
		scope := succeeds(packages.Import(path))(t).Scope()
		for _, name := range scope.Names() {
			if token.IsExported(name) {
				present = append(present, promisesOf(scope.Lookup(name))...)
			}
		}
	}
	const baseline = "testdata/go-api.txt"
	if slices.Sort(present); *updateBaseline {
		harness.Must(t, os.WriteFile(baseline, []byte(strings.Join(present, "\n")+"\n"), 0o644))
	}
	for promised := range strings.Lines(string(contentOf(t, baseline))) {
		if promised = strings.TrimSpace(promised); !slices.Contains(present, promised) {
			t.Errorf("removed or changed: %s", promised)
		}
	}
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

// promisesOf lists what a program may rely on in one exported name, each as a line.
func promisesOf(object types.Object) (promises []string) {
	name := shortPath(object.Pkg()) + "." + object.Name()
	add := func(format string, args ...any) { promises = append(promises, name+fmt.Sprintf(format, args...)) }
	of := object.Type()
	if constant, ok := object.(*types.Const); ok && name != "cluster.Version" {
		add(" const %s = %s", spelled(of), constant.Val().ExactString())
		return promises
	}
	if _, ok := object.(*types.TypeName); !ok {
		add(" %s", spelled(of))
		return promises
	}
	if _, alias := of.(*types.Alias); alias {
		of = types.Unalias(of)
		if named, ok := of.(*types.Named); !ok || named.Obj().Pkg() == nil || !isInternal(named.Obj().Pkg().Path()) {
			add(" = %s", spelled(of))
			return promises
		}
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

var parameterName = regexp.MustCompile(`(\(|, )\w+ `)

// spelled leaves out parameters' names. An interface is spelled whole, since even a new method
// breaks its implementations.
func spelled(of types.Type) string {
	return parameterName.ReplaceAllString(types.TypeString(of, shortPath), "$1")
}
