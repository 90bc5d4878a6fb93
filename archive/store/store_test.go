package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

func create(channel string) catalog.Mutation {
	return catalog.Mutation{
		Request: catalog.RequestID(channel),
		Create:  &catalog.Create{Channel: channel, SegmentSize: catalog.MinSegmentSize},
	}
}

// filledStore returns the files of a closed store with twelve recordings and one segment.
func filledStore(t *testing.T) (crashfs.Image, *catalog.Catalog) {
	dir := t.TempDir()
	s, err := OpenStore(dir, StoreOptions{CatalogUnsynced: true})
	must(t, err)
	for i := range catalog.Index(12) {
		_, err := s.Apply(i+1, create(fmt.Sprint("channel ", i)))
		must(t, err)
	}
	must(t, s.Close())
	image := filesIn(t, dir)
	image["recordings/1/"], image[name(0, segmentSuffix)] = "", "messages"
	return image, s.Applied()
}

func filesIn(t *testing.T, dir string) crashfs.Image {
	fsys, err := crashfs.New(dir)
	must(t, err)
	image := fsys.Crash(crashfs.Nothing, nil)
	delete(image, "LOCK")
	return image
}

func dirWith(t *testing.T, image crashfs.Image) string {
	dir := scratchDir(t)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, image.Write(dir))
	return dir
}

func TestSecondProcessIsRefusedByName(t *testing.T) {
	const variable = "TAPEDECK_TEST_DIRECTORY"
	if dir := os.Getenv(variable); dir != "" {
		_, err := OpenStore(dir, StoreOptions{})
		fmt.Println(errors.Is(err, fault.Conflict), err)
		return
	}
	t.Parallel()
	dir := t.TempDir()
	s, err := OpenStore(dir, StoreOptions{})
	must(t, err)
	second := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	second.Env = append(os.Environ(), variable+"="+dir, "GORACE=atexit_sleep_ms=0")
	output, err := second.Output()
	if want := fmt.Sprintf("true the data directory %s is in use by process %d;", dir, os.Getpid()); err != nil || !strings.HasPrefix(string(output), want) {
		t.Errorf("the second process said %q, %v", output, err)
	}
	must(t, s.Close())
	s, err = OpenStore(dir, StoreOptions{})
	must(t, err)
	must(t, s.Close())
}

func TestNewerDirectoryIsRefusedUntouched(t *testing.T) {
	image, _ := filledStore(t)
	setHead := func(head string) func(string) error {
		return func(dir string) error {
			db, err := bbolt.Open(filepath.Join(dir, catalogFile), 0o640, nil)
			must(t, err)
			value := append(binary.LittleEndian.AppendUint32(nil,
				crc32.Checksum([]byte(head), crc32.MakeTable(crc32.Castagnoli))), head...)
			return errors.Join(db.Update(func(tx *bbolt.Tx) error {
				return tx.Bucket([]byte("head")).Put([]byte("head"), value)
			}), db.Close())
		}
	}
	for what, change := range map[string]func(string) error{
		"FORMAT": func(dir string) error {
			return os.WriteFile(filepath.Join(dir, formatFile), []byte("tapedeck 2\n"), 0o640)
		},
		"catalog version": setHead(`{"version":3}`),
		"catalog field":   setHead(`{"version":1,"novelty":true}`),
	} {
		dir := dirWith(t, image)
		must(t, change(dir))
		before := filesIn(t, dir)
		if _, err := OpenStore(dir, StoreOptions{RebuildCatalog: true}); !errors.Is(err, fault.NewerFormat) || !maps.Equal(filesIn(t, dir), before) {
			t.Errorf("%s: got %v, or the files changed", what, err)
		}
	}
}

func TestOldEntriesAndSnapshotsAreSkipped(t *testing.T) {
	image, stored := filledStore(t)
	dir := dirWith(t, image)
	s, err := OpenStore(dir, StoreOptions{})
	must(t, err)
	older, _, _ := (&catalog.Catalog{}).Apply(12, create("older"))
	_, err = s.Apply(12, create("replayed"))
	if must(t, errors.Join(err, s.Restore(older))); !alike(s.Applied(), stored) {
		t.Error("the catalog changed")
	}

	if must(t, s.RemoveRecording(1)); filesIn(t, dir)[name(0, segmentSuffix)] == "" {
		t.Error("a live recording was removed")
	}
	newer, _, _ := stored.Apply(13, catalog.Mutation{Recording: 1, Stop: &catalog.Stop{Span: 1}})
	newer, _, _ = newer.Apply(14, catalog.Mutation{Recording: 1, Purge: true})
	must(t, errors.Join(s.Restore(newer), s.RemoveRecording(1), s.Close()))
	s, err = OpenStore(dir, StoreOptions{})
	must(t, err)
	defer s.Close()
	if ids, err := s.StoredRecordings(); err != nil || len(ids) > 0 || !alike(s.Applied(), newer) {
		t.Errorf("folders %v, %v, or the newer snapshot was not kept", ids, err)
	}
}

func alike(a, b *catalog.Catalog) bool { return bytes.Equal(a.Encode(), b.Encode()) }

func TestDamagedCatalogIsRefusedOrRebuilt(t *testing.T) {
	sound, stored := filledStore(t)
	db, page := sound[catalogFile], os.Getpagesize()
	for what, content := range map[string]string{
		"flipped bit":      strings.ReplaceAll(db, "channel 3", "channel 2"),
		"zeroed pages":     db[:2*page] + strings.Repeat("\x00", len(db)-2*page),
		"truncated":        db[:3*page],
		"empty":            "",
		"missing":          "",
		"first meta page":  flipped(db, 64),
		"second meta page": flipped(db, page+64),
	} {
		t.Run(what, func(t *testing.T) {
			image := maps.Clone(sound)
			if image[catalogFile] = content; what == "missing" {
				delete(image, catalogFile)
			}
			dir := dirWith(t, image)
			if _, err := OpenStore(dir, StoreOptions{}); !errors.Is(err, fault.Damaged) || !maps.Equal(filesIn(t, dir), image) {
				t.Fatalf("got %v, or the files changed", err)
			}
			for range 2 { // the rebuild outlasts a restart
				s, err := OpenStore(dir, StoreOptions{RebuildCatalog: true})
				must(t, err)
				if _, err := s.OpenLog(stored.Recordings.Get(1), 0, refusingWitness{}); !s.Rebuilding() || !errors.Is(err, fault.Unavailable) {
					t.Errorf("opening a log during the rebuild gave %v", err)
				}
				must(t, errors.Join(s.RemoveRecording(1), s.Close()))
				if _, err := OpenStore(dir, StoreOptions{}); !errors.Is(err, fault.Damaged) {
					t.Fatalf("a partly rebuilt catalog gave %v", err)
				}
			}
			s, err := OpenStore(dir, StoreOptions{RebuildCatalog: true})
			must(t, err)
			must(t, errors.Join(s.Restore(stored), s.FinishRebuild(), s.Close()))
			s, err = OpenStore(dir, StoreOptions{})
			must(t, err)
			must(t, s.Close())
			if files := filesIn(t, dir); files[name(0, segmentSuffix)] != "messages" || files[catalogFile+".damaged"] != content {
				t.Error("the segment or the damaged catalog is gone")
			}
		})
	}
}

func TestNoFlippedBitInAPageChangesTheCatalog(t *testing.T) {
	t.Parallel()
	image, stored := filledStore(t)
	dir, db := dirWith(t, image), image[catalogFile]
	for page := 0; page < len(db); page += os.Getpagesize() {
		if strings.Trim(db[page:page+16], "\x00") == "" {
			continue
		}
		for offset := page; offset < page+36; offset += 2 {
			must(t, os.WriteFile(filepath.Join(dir, catalogFile), []byte(flipped(db, offset)), 0o640))
			s, err := OpenStore(dir, StoreOptions{})
			if errors.Is(err, fault.Damaged) {
				continue
			}
			must(t, err)
			if !alike(s.Applied(), stored) {
				t.Errorf("a flip at %d gave another catalog", offset)
			}
			_, err = s.Apply(13, create("next"))
			must(t, errors.Join(err, s.Close()))
		}
	}
}
