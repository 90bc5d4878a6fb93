package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"testing"
)

// root is the top of the repository. Every path in these tests is relative to it.
const root = "../.."

// page is one Markdown file.
type page struct {
	path string
	text string
}

var codeBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

// prose is the page without its code blocks.
func (p page) prose() string {
	return codeBlock.ReplaceAllString(p.text, "")
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(path.Join(root, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// readPages returns the README and every page under docs.
func readPages(t *testing.T) []page {
	t.Helper()
	pages := []page{{path: "README.md", text: readFile(t, "README.md")}}
	err := fs.WalkDir(os.DirFS(root), "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			pages = append(pages, page{path: name, text: readFile(t, name)})
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}
