package manual

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"
)

const module = "github.com/tapedeck/tapedeck/"

// examplePackages are all that an example may import. Of this module, they are the packages that carry a promise.
var examplePackages = []string{
	"bytes", "context", "crypto/tls", "crypto/x509", "errors", "fmt", "io", "log", "testing",
	module + "archive",
	module + "archive/catalog",
	module + "cluster/client",
	module + "cluster/client/resume",
	module + "cluster/clustertest",
}

// givenVariables are what an example may use without declaring it.
const givenVariables = `var (
	ctx       context.Context
	err       error
	c         *client.Client
	publisher *client.Publisher
	reader    *client.Reader
	id        client.RecordingID
	position  client.Position

	input        [][]byte
	state, caPEM []byte
	addresses    []string
	dir, token   string
)
`

// compiler checks Go source against the compiled packages of this module.
type compiler struct {
	files    *token.FileSet
	packages types.Importer
}

func newCompiler(t *testing.T) compiler {
	t.Helper()
	arguments := []string{"list", "-buildvcs=false", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}
	list := exec.Command("go", append(arguments, examplePackages...)...)
	list.Stderr = t.Output()
	listed, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	compiled := map[string]string{}
	for line := range strings.Lines(string(listed)) {
		name, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[name] = file
	}
	files := token.NewFileSet()
	open := func(name string) (io.ReadCloser, error) { return os.Open(compiled[name]) }
	return compiler{files: files, packages: importer.ForCompiler(files, "gc", open)}
}

// wrap makes a file of an example that is only some statements, or a function.
func wrap(example string) string {
	var file strings.Builder
	file.WriteString("package example\n")
	for _, name := range examplePackages {
		fmt.Fprintf(&file, "import %q\n", name)
	}
	file.WriteString(givenVariables)
	if strings.HasPrefix(example, "func ") {
		return file.String() + example
	}
	return file.String() + "func _() {\n" + example + "}\n"
}

// mistakes returns what the type checker has against an example. A whole program must be faultless. Any other example
// may leave a variable or an import unused, since it stops where the reader's own code would go on.
func (c compiler) mistakes(example string) []string {
	wholeProgram := strings.HasPrefix(example, "package ")
	source := example
	if !wholeProgram {
		source = wrap(example)
	}
	file, err := parser.ParseFile(c.files, "example.go", source, 0)
	if err != nil {
		return []string{err.Error()}
	}
	var found []string
	config := types.Config{Importer: c.packages, Error: func(err error) {
		unused := strings.Contains(err.Error(), "and not used")
		if wholeProgram || !unused {
			found = append(found, err.Error())
		}
	}}
	_, _ = config.Check("example", c.files, []*ast.File{file}, nil) // every error has gone to config.Error
	return found
}

func TestTheGoExamplesCompile(t *testing.T) {
	compiler := newCompiler(t)
	examples := map[string]int{}
	for _, p := range readPages(t) {
		for _, block := range codeBlock.FindAllStringSubmatch(p.text, -1) {
			language, example := block[1], block[2]
			if language != "go" {
				continue
			}
			examples[path.Base(p.path)]++
			if mistakes := compiler.mistakes(example); len(mistakes) > 0 {
				t.Errorf("%s:\n%s\n%s", p.path, example, strings.Join(mistakes, "\n"))
			}
		}
	}
	if examples["go-client.md"] == 0 || examples["embedded.md"] == 0 {
		t.Errorf("found only these examples: %v", examples)
	}
}

func TestWrongExamplesAreFound(t *testing.T) {
	compiler := newCompiler(t)
	for _, example := range []string{
		"c.NoSuchCall(ctx)\n",
		"position, err = publisher.Publish(ctx, \"a string\")\n",
		"reader, err := c.Replay(ctx, id, client.ReplayOptions{NoSuchOption: true})\n",
		"if err != nil {\n",
		"package main\n\nfunc main() { unused := 1 }\n",
	} {
		if len(compiler.mistakes(example)) == 0 {
			t.Errorf("no mistake was found in %q", example)
		}
	}
}
