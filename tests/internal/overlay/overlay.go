// Package overlay changes the product's source for one build, with "go build -overlay". So a test can
// have a seam that no released binary has.
package overlay

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Files maps a source file's absolute path to the content that a build is to see. The file need not exist.
type Files map[string][]byte

// Sources reads the Go files under some folders, but for the tests.
func Sources(folders ...string) (Files, error) {
	files := Files{}
	for _, folder := range folders {
		root, err := filepath.Abs(folder)
		if err != nil {
			return nil, err
		}
		err = filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err == nil && filepath.Ext(path) == ".go" && !strings.HasSuffix(path, "_test.go") {
				files[path], err = os.ReadFile(path)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// Seam is one change to one file.
type Seam struct{ File, Old, New string }

// Cut makes the changes, to files under root. It fails if the source no longer has exactly one place for each.
func (f Files) Cut(root string, seams ...Seam) error {
	for _, seam := range seams {
		path, err := filepath.Abs(filepath.Join(root, seam.File))
		if err == nil && f[path] == nil {
			f[path], err = os.ReadFile(path)
		}
		if err != nil {
			return err
		}
		source := string(f[path])
		if count := strings.Count(source, seam.Old); count != 1 {
			return fmt.Errorf("%s has %q %d times; adjust the test's seam to it", seam.File, seam.Old, count)
		}
		f[path] = []byte(strings.Replace(source, seam.Old, seam.New, 1))
	}
	return nil
}

// Write puts the files into dir, and returns the value for the -overlay flag.
func (f Files) Write(dir string) (string, error) {
	replace := map[string]string{}
	for path, source := range f {
		replace[path] = filepath.Join(dir, fmt.Sprintf("%d.go", len(replace)))
		if err := os.WriteFile(replace[path], source, 0o600); err != nil {
			return "", err
		}
	}
	index, _ := json.Marshal(struct{ Replace map[string]string }{replace}) // plain strings
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, index, 0o600)
}
