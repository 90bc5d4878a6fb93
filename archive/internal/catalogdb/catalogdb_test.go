package catalogdb

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func apply(t *testing.T, c *catalog.Catalog, m catalog.Mutation) *catalog.Catalog {
	m.Request = catalog.RequestID(fmt.Sprint(c.Index))
	next, _, err := c.Apply(c.Index+1, m)
	must(t, err)
	return next
}

// withStopped adds so many stopped recordings, and purges the first of them.
func withStopped(t *testing.T, c *catalog.Catalog, count int) *catalog.Catalog {
	first := c.LastRecording + 1
	for range count {
		c = apply(t, c, catalog.Mutation{Create: &catalog.Create{Channel: "days", SegmentSize: catalog.MinSegmentSize}})
		c = apply(t, c, catalog.Mutation{Recording: c.LastRecording, Stop: &catalog.Stop{Span: c.NewestSpan(), At: 5}})
	}
	return apply(t, c, catalog.Mutation{Recording: first, Purge: true})
}

// save stores one catalog after another in a new file, and fails the write with a given number.
func save(t *testing.T, failing int, catalogs ...*catalog.Catalog) (path string, writes int, err error) {
	path = filepath.Join(t.TempDir(), "catalog.db")
	must(t, Create(vfs.OS(), path))
	db, stored, err := Open(vfs.OS(), path, false)
	must(t, err)
	step := func(write func() error) error {
		if writes++; writes == failing {
			return errors.New("the disk has failed")
		}
		return write()
	}
	for _, next := range catalogs {
		if err = db.Save(stored, next, step); err != nil {
			break
		}
		stored = next
	}
	must(t, db.Close())
	return path, writes, err
}

func wantStored(t *testing.T, path string, want *catalog.Catalog) {
	t.Helper()
	db, got, err := Open(vfs.OS(), path, false)
	must(t, err)
	must(t, db.Close())
	if !bytes.Equal(got.Encode(), want.Encode()) {
		t.Errorf("the catalog is at index %d, want the one at %d", got.Index, want.Index)
	}
	if _, err := os.Stat(path + draftSuffix); err == nil {
		t.Error("a draft is left")
	}
}

func TestASweepingChangeIsWrittenInPartsAndTakesEffectWhole(t *testing.T) {
	small := withStopped(t, &catalog.Catalog{}, 3)
	large := apply(t, withStopped(t, small, mostAtOnce+100), catalog.Mutation{RaiseFormat: catalog.Format2})
	later := withStopped(t, large, 3)

	// The large one takes two writes of recordings, one of tombstones, one of the rest, and the rename.
	path, writes, err := save(t, 0, small, large, later)
	if must(t, err); writes != 1+5+1 {
		t.Errorf("there were %d writes", writes)
	}
	wantStored(t, path, later)
	for _, failing := range []int{3, 6} {
		path, _, err := save(t, failing, small, large)
		if err == nil {
			t.Errorf("the failure of write %d went unreported", failing)
		}
		wantStored(t, path, small)
	}
}
