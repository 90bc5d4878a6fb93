package manual

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	// sourcePath matches a path in backquotes that begins at one of the repository's top folders.
	sourcePath = regexp.MustCompile("`((?:archive|cluster|consensus|deploy|replay|tests|transport)/[^` ]*)`")
	// namesInFile matches a phrase such as "`Choose` and `Quorum.Holds` in `cluster/rules.go`".
	namesInFile = regexp.MustCompile("((?:`[\\w.]+`(?:,|\\sand)?\\s)+)in\\s`([^` ]+\\.go)`")
	quotedName  = regexp.MustCompile("`([\\w.]+)`")
)

// expandBraces turns "a/{b,c}" into "a/b" and "a/c".
func expandBraces(pattern string) []string {
	before, rest, hasBraces := strings.Cut(pattern, "{")
	if !hasBraces {
		return []string{pattern}
	}
	choices, after, _ := strings.Cut(rest, "}")
	var patterns []string
	for choice := range strings.SplitSeq(choices, ",") {
		patterns = append(patterns, before+choice+after)
	}
	return patterns
}

// sourcePaths returns the files and folders that a page names. One may have a wildcard.
func (p page) sourcePaths() []string {
	var paths []string
	for _, match := range sourcePath.FindAllStringSubmatch(p.prose(), -1) {
		paths = append(paths, expandBraces(path.Clean(match[1]))...)
	}
	return paths
}

// declaredIn returns the functions and types of a Go file, and its methods as "Type.Method".
func declaredIn(t *testing.T, name string) []string {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), name, readFile(t, name), parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	ast.Inspect(file, func(node ast.Node) bool {
		switch declaration := node.(type) {
		case *ast.TypeSpec:
			names = append(names, declaration.Name.Name)
		case *ast.FuncDecl:
			names = append(names, receiverPrefix(declaration)+declaration.Name.Name)
		}
		return true
	})
	return names
}

// receiverPrefix is "Type." for a method, and empty for a function.
func receiverPrefix(function *ast.FuncDecl) string {
	if function.Recv == nil {
		return ""
	}
	for node := range ast.Preorder(function.Recv.List[0].Type) {
		if name, isName := node.(*ast.Ident); isName {
			return name.Name + "."
		}
	}
	return ""
}

// The changelog is left out, because it also names what a release has removed.
func TestTheSourcePathsExist(t *testing.T) {
	for _, p := range readPages(t) {
		if p.path == "docs/changelog.md" {
			continue
		}
		for _, pattern := range p.sourcePaths() {
			found, err := fs.Glob(os.DirFS(root), pattern)
			if err != nil || len(found) == 0 {
				t.Errorf("%s names %s, which does not exist", p.path, pattern)
			}
		}
	}
}

const architecture = "docs/internals/architecture.md"

func TestTheArchitecturesFunctionsExist(t *testing.T) {
	phrases := namesInFile.FindAllStringSubmatch(readFile(t, architecture), -1)
	if len(phrases) == 0 {
		t.Fatalf("%s names no function in a file", architecture)
	}
	for _, phrase := range phrases {
		names, file := phrase[1], phrase[2]
		if !strings.HasPrefix(file, "archive/") {
			file = path.Join("cluster/internal", file)
		}
		declared := declaredIn(t, file)
		for _, name := range quotedName.FindAllStringSubmatch(names, -1) {
			if !slices.Contains(declared, name[1]) {
				t.Errorf("%s names %s, which %s does not declare", architecture, name[1], file)
			}
		}
	}
}

func TestTheArchitectureNamesEveryPartOfAMember(t *testing.T) {
	named := page{text: readFile(t, architecture)}.sourcePaths()
	for _, pattern := range []string{"cluster/internal/*", "cluster/internal/door/*"} {
		parts, err := fs.Glob(os.DirFS(root), pattern)
		if err != nil || len(parts) == 0 {
			t.Fatalf("nothing matches %s: %v", pattern, err)
		}
		for _, part := range parts {
			isPartOrBelow := func(name string) bool { return strings.HasPrefix(name+"/", part+"/") }
			if !slices.ContainsFunc(named, isPartOrBelow) {
				t.Errorf("%s does not name %s", architecture, part)
			}
		}
	}
}
