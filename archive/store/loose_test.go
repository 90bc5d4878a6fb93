package store

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
)

func TestLooseFilesAreReadPastDamage(t *testing.T) {
	at := func(position batch.Position) []byte {
		var b batch.Builder
		b.Add([]byte("order"))
		made := b.Finish(1, 0)
		made.Stamp(batch.Header{First: position})
		return made
	}
	size := int64(len(at(0)))
	badHeader, badBody := at(1), at(3)
	badHeader[30] ^= 1
	badBody[size-1] ^= 1
	dir := t.TempDir()
	first, second := filepath.Join(dir, "0+0-7.kept"), filepath.Join(dir, "5+0.bytes")
	for path, content := range map[string][]byte{
		first:                       slices.Concat(at(0), badHeader, at(2), badBody, at(4)),
		second:                      slices.Concat(at(5), at(6)[:size-2]),
		filepath.Join(dir, "0.idx"): []byte("no batches"),
	} {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}

	var read []batch.Position
	skipped, err := ReadLoose(dir, func(stored StoredBatch) error {
		read = append(read, stored.Batch.Header().First)
		return nil
	})
	want := []Unreadable{{first, size, size}, {first, 3 * size, size}, {second, size, size - 2}}
	if err != nil || !slices.Equal(read, []batch.Position{0, 2, 4, 5}) || !slices.Equal(skipped, want) {
		t.Errorf("read %v, skipped %v, and got %v", read, skipped, err)
	}
	for _, path := range []string{t.TempDir(), filepath.Join(dir, "missing")} {
		if _, err := ReadLoose(path, nil); err == nil {
			t.Errorf("%s passed for having nothing set aside", path)
		}
	}
}
