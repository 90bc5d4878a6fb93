package tests

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// layers lists the product's packages from the top down. A package imports only from rows below its own,
// or from under its own folder. "…/" stands for cluster/internal/, and "/*" for all under a folder.
var layers = [][]string{
	{"tests/*", "deploy/*"},
	{"cluster/cmd/*", "cluster/clustertest", "cluster/coldtest", "cluster/certtest", "cluster/aerontest"},
	{"cluster"},
	{"…/door/*"},
	{"…/service"},
	{"…/monitor", "…/offline"},
	{"…/mirror"},
	{"…/membership", "…/segments", "…/supply", "…/seek", "…/cursors", "…/framed", "…/backup"},
	{"…/epoch", "…/bootstrap"},
	{"…/peer", "…/plane"},
	{"…/clock", "…/ledger", "…/space", "…/access", "…/admission"},
	{"…/cold/*"},
	{"…/rules", "cluster/client/*"},
	{"…/wire", "…/credfile", "…/format", "…/aeron/*"},
	{"…/api"},
	{"cluster/model", "…/wait", "…/systemd", "…/textfile", "…/ids"},
	{"consensus/*"},
	{"transport/*", "replay", "archive"},
	{"archive/store"},
	{"archive/internal/catalogdb", "archive/internal/sidecar"},
	{"archive/boltcheck", "archive/catalog/*"},
	{"archive/internal/producers"},
	{"archive/vfs/*"},
	{"archive/fault"},
	{"archive/batch", "archive/grid"},
}

// layerOf returns a package's row, and the entry of that row which covers it.
func layerOf(path string) (row int, entry string) {
	for row, entries := range layers {
		for _, entry := range entries {
			folder, all := strings.CutSuffix(strings.Replace(entry, "…/", "cluster/internal/", 1), "/*")
			if path == folder || all && strings.HasPrefix(path, folder+"/") {
				return row, entry
			}
		}
	}
	return -1, ""
}

// productImports returns what each package imports outside its tests. The module's own have short paths.
func productImports(t *testing.T) map[string][]string {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "../...")
	listed := strings.ReplaceAll(string(succeeds(list.Output())(t)), modulePath, "")
	imports := map[string][]string{}
	for line := range strings.Lines(listed) {
		paths := strings.Fields(line)
		imports[paths[0]] = paths[1:]
	}
	return imports
}

func TestImportsRunOneWay(t *testing.T) {
	t.Parallel()
	imports := productImports(t)
	for importer, imported := range imports {
		row, entry := layerOf(importer)
		if row < 0 {
			t.Errorf("%s is in no layer; give it one", importer)
		}
		for _, path := range imported {
			if _, ours := imports[path]; !ours {
				continue
			}
			if theirRow, theirEntry := layerOf(path); theirRow <= row && theirEntry != entry {
				t.Errorf("%s imports %s, which is not below it", importer, path)
			}
		}
	}
}

func TestRulesImportNoNetworkFileLockOrLog(t *testing.T) {
	t.Parallel()
	pure := strings.Fields(`bytes cmp encoding/binary encoding/json errors fmt hash/crc32 maps math regexp slices sort
		crypto/sha256
		strconv strings time crypto/rand math/rand/v2 github.com/dustin/go-humanize github.com/dustin/go-humanize/english
		bufio io iter hash/maphash reflect unique unicode unicode/utf8`)
	imports := productImports(t)
	var check func(importer string)
	check = func(importer string) {
		for _, path := range imports[importer] {
			if _, ours := imports[path]; ours {
				check(path)
			} else if !slices.Contains(pure, path) {
				t.Errorf("%s imports %s, and package rules depends on it", importer, path)
			}
		}
	}
	check("cluster/internal/rules")

	// Those packages also have a clock and random numbers, which the rules themselves must not use.
	impure := regexp.MustCompile(`\btime\.(Now|Since|Until|Sleep|After|NewT)\w*\(|\brand\.|\bgo func`)
	for _, path := range sourcesIn(t, "../cluster/internal/rules") {
		if found := impure.Find(succeeds(os.ReadFile(path))(t)); found != nil {
			t.Errorf("%s uses %s", path, found)
		}
	}
}

func TestOnlyDoorsAndPeerCallsKnowOfHTTP(t *testing.T) {
	t.Parallel()
	imports := productImports(t)
	for _, name := range strings.Fields("service epoch membership segments mirror supply seek monitor bootstrap plane") {
		imported, exists := imports["cluster/internal/"+name]
		if !exists || slices.Contains(imported, "net/http") {
			t.Errorf("package %s is missing, or imports net/http", name)
		}
	}
}

func sourcesIn(t *testing.T, dir string) []string {
	t.Helper()
	paths := succeeds(filepath.Glob(filepath.Join(dir, "*.go")))(t)
	return slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") })
}

// A part is shared, and so is held by pointer. Embedding one would give all of its methods to the holder.
func TestNoPartOfAMemberEmbedsAnother(t *testing.T) {
	t.Parallel()
	for pkg := range productImports(t) {
		if pkg != "cluster" && !strings.HasPrefix(pkg, "cluster/internal/") {
			continue
		}
		for _, path := range sourcesIn(t, "../"+pkg) {
			files := token.NewFileSet()
			ast.Inspect(succeeds(parser.ParseFile(files, path, nil, 0))(t), func(node ast.Node) bool {
				structure, isStruct := node.(*ast.StructType)
				if !isStruct {
					return true
				}
				for _, field := range structure.Fields.List {
					if _, pointer := field.Type.(*ast.StarExpr); pointer && field.Names == nil {
						t.Errorf("%s embeds a pointer; give the field a name", files.Position(field.Pos()))
					}
				}
				return true
			})
		}
	}
}
