package store

import (
	"archive/zip"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// goldenMember is the directory that testdata/README.md describes.
func goldenMember(t *testing.T) crashfs.Image {
	packed, err := zip.OpenReader("testdata/member-format-1.zip")
	must(t, err)
	defer packed.Close()
	dir := dirWith(t, nil)
	must(t, os.CopyFS(dir, packed))
	_, err = Upgrade(dir, false)
	must(t, err)
	return filesIn(t, dir)
}

// inspectAll returns the findings of every recording, and insists that no file changes.
func inspectAll(t *testing.T, image crashfs.Image, visit func(*catalog.Recording, StoredBatch)) (found []string) {
	dir := dirWith(t, image)
	inspection, err := Inspect(dir)
	must(t, err)
	defer inspection.Close()
	for r := range inspection.Catalog().Recordings.All() {
		findings, err := inspection.Scan(r, 0, func(stored StoredBatch) error {
			visit(r, stored)
			return nil
		})
		must(t, err)
		for _, f := range findings {
			found = append(found,
				fmt.Sprintf("%s %d..%d %s+%d harmless=%t",
					f.Kind, f.Position, f.End, strings.TrimLeft(filepath.Base(f.File), "0"), f.Offset, f.Harmless))
		}
	}
	if _, err := os.Stat(filepath.Join(dir, "LOCK")); err == nil || !maps.Equal(filesIn(t, dir), image) {
		t.Fatal("the inspection changed files")
	}
	return found
}

func TestGoldenMemberOpensOffline(t *testing.T) {
	next := map[string]batch.Position{"orders": 504, "quotes": 504}
	found := inspectAll(t, goldenMember(t), func(r *catalog.Recording, stored StoredBatch) {
		for body := stored.Batch.Body(); next[r.Channel] < stored.End; next[r.Channel]++ {
			var message []byte
			if message, body, _ = body.Next(); strings.TrimRight(string(message), ".") != fmt.Sprint(r.Channel, " ", next[r.Channel]) {
				t.Fatalf("position %d of %s holds %q", next[r.Channel], r.Channel, message)
			}
		}
	})
	if len(found) > 0 || next["orders"] != 2100 || next["quotes"] != 1800 {
		t.Fatalf("read up to %v and found %v", next, found)
	}
}

func TestScanTellsATornTailFromDamage(t *testing.T) {
	file := func(id, first int, suffix string) string {
		return fmt.Sprintf("recordings/%d/%020d%s", id, first, suffix)
	}
	first, second, last := file(1, 504, ".seg"), file(1, 1004, ".seg"), file(1, 2004, ".seg")
	tail, golden := file(3, 1404, ".seg"), goldenMember(t)
	var one, two StoredBatch // the active recording's last two
	inspectAll(t, golden, func(_ *catalog.Recording, stored StoredBatch) {
		one, two = two, stored
		two.Batch = slices.Clone(two.Batch)
	})
	lastAt := func(kind string, end batch.Position, harmless bool) string {
		return fmt.Sprintf("%s %d..%d 1404.seg+%d harmless=%t", kind, one.End, end, two.Offset, harmless)
	}
	unsynced := func(image crashfs.Image) { delete(image, file(3, 1404, ".idx")) }
	for _, c := range []struct {
		name string
		edit func(crashfs.Image)
		want []string
	}{
		{"a body and a header", func(i crashfs.Image) { i[first] = flipped(flipped(i[first], 100), 24974+30) },
			[]string{"damaged 504..665 504.seg+0 harmless=false", "damaged 750..751 504.seg+24974 harmless=false"}},
		{
			"a segment",
			func(i crashfs.Image) { delete(i, second) },
			[]string{"missing 1004..1504 1004.seg+0 harmless=false"},
		},
		{
			"an emptied segment",
			func(i crashfs.Image) { i[second] = "" },
			[]string{"damaged 1004..1504 1004.seg+0 harmless=false"},
		},
		{
			"a stopped recording's end",
			func(i crashfs.Image) { i[last] = i[last][:500] },
			[]string{"damaged 2004..2100 2004.seg+0 harmless=false"},
		},
		{
			"an index",
			func(i crashfs.Image) { i[file(1, 504, ".idx")] = "x" },
			[]string{"stale_index 504..504 504.idx+0 harmless=true"},
		},
		{
			"a synced tail",
			func(i crashfs.Image) { i[tail] = i[tail][:len(i[tail])-5] },
			[]string{lastAt("damaged", 1800, false)},
		},
		{
			"an unsynced tail",
			func(i crashfs.Image) { unsynced(i); i[tail] = i[tail][:len(i[tail])-5] },
			[]string{lastAt("torn_tail", one.End, true)},
		},
		{
			"a bit in an unsynced tail",
			func(i crashfs.Image) { unsynced(i); i[tail] = flipped(i[tail], len(i[tail])-5) },
			[]string{lastAt("damaged", one.End, false)},
		},
		{"a hole before good data", func(i crashfs.Image) {
			unsynced(i)
			i[tail] = i[tail][:one.Offset] + string(make([]byte, 64)) + i[tail][one.Offset+64:]
		},
			[]string{
				fmt.Sprintf("damaged %d..%d 1404.seg+%d harmless=false", one.Batch.Header().First, one.End, one.Offset),
			}},
		{"a truncation that is yet to be made", func(i crashfs.Image) {
			b := batch.Batch(i[last])
			h := b.Header()
			h.First, h.StartsSegment = h.End(), false
			b.Stamp(h)
			i[last] += string(b)
		}, []string{"disowned 2100..2100 2004.seg+16325 harmless=true"}},
	} {
		image := maps.Clone(golden)
		c.edit(image)
		if got := inspectAll(t, image, func(*catalog.Recording, StoredBatch) {}); !slices.Equal(got, c.want) {
			t.Errorf("%s: found %q, want %q", c.name, got, c.want)
		}
	}
}

func TestOfflineToolsRefuse(t *testing.T) {
	golden := goldenMember(t)
	busy := dirWith(t, golden)
	store, err := OpenStore(busy, StoreOptions{})
	must(t, err)
	defer store.Close()
	newer := maps.Clone(golden)
	newer[formatFile] = fmt.Sprintf(formatLine, formatVersion+1)
	for dir, code := range map[string]fault.Code{busy: fault.Conflict, dirWith(t, newer): fault.NewerFormat, dirWith(t, nil): fault.NotFound} {
		before := filesIn(t, dir)
		_, err := Inspect(dir)
		wantFault(t, err, code)
		_, err = Upgrade(dir, false)
		wantFault(t, err, code)
		if !maps.Equal(filesIn(t, dir), before) || !strings.Contains(err.Error(), dir) {
			t.Errorf("files changed, or the directory is not named: %v", err)
		}
	}
	golden[catalogFile] = golden[catalogFile][:5000]
	_, err = Inspect(dirWith(t, golden))
	wantFault(t, err, fault.Damaged)
}

func wantFault(t *testing.T, err error, code fault.Code) {
	t.Helper()
	found, ok := errors.AsType[*fault.Error](err)
	if !ok || found.Code != code {
		t.Fatalf("got %v, want %s", err, code)
	}
}
