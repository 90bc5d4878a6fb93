package archive

import (
	"archive/zip"
	"fmt"
	"os"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// The names in a data directory, which are part of its format.
const (
	catalogFile   = "catalog.db"
	recordingsDir = "recordings"
	segmentSuffix = ".seg"
	sidecarSuffix = ".idx"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// name is a file's path within an image.
func name(first batch.Position, suffix string) string {
	return fmt.Sprintf("%s/1/%020d%s", recordingsDir, first, suffix)
}

func flipped(content string, offset int) string {
	data := []byte(content)
	data[offset] ^= 1
	return string(data)
}

func filesIn(t *testing.T, dir string) crashfs.Image {
	fsys, err := crashfs.New(dir)
	must(t, err)
	image := fsys.Crash(crashfs.Nothing, nil)
	delete(image, "LOCK")
	return image
}

func dirWith(t *testing.T, image crashfs.Image) string {
	dir := t.TempDir()
	must(t, image.Write(dir))
	return dir
}

// goldenMember is the directory that store/testdata/README.md describes.
func goldenMember(t *testing.T) crashfs.Image {
	packed, err := zip.OpenReader("store/testdata/member-format-1.zip")
	must(t, err)
	defer packed.Close()
	dir := dirWith(t, nil)
	must(t, os.CopyFS(dir, packed))
	_, err = store.Upgrade(dir, false)
	must(t, err)
	return filesIn(t, dir)
}
