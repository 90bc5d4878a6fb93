package aeron

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/tapedeck/tapedeck/archive/fault"
)

func readAll(dir fs.FS) (messages []string, warnings int, err error) {
	return readWith(dir, Options{})
}

func readWith(dir fs.FS, options Options) (messages []string, warnings int, err error) {
	options.Warn = func(string, ...any) { warnings++ }
	sources, err := (&importer{dir: dir, Options: options}).open()
	for i := 0; err == nil && i < len(sources); i++ {
		checked := newChecksums(&sources[i])
		err = sources[i].messages(dir, checked, func(message []byte, _ int64) error {
			messages = append(messages, string(message))
			return nil
		})
		if err == nil {
			err = checked.verdict()
		}
	}
	return messages, warnings, err
}

func TestReadsWhatAeronWouldReplay(t *testing.T) {
	for name, build := range map[string]func(*fixture){
		"empty":                  func(*fixture) {},
		"fragments and segments": func(f *fixture) { f.add("").fill(150) },
		"a late start":           func(f *fixture) { f.start, f.stop = 1<<32+minTermLength+640, 1<<32+minTermLength+640; f.fill(100) },
		"stray fragments": func(f *fixture) {
			f.frame(typeData, flagLast, "end").frame(typeData, flagFirst, "abandoned").add("a").frame(typeData, flagFirst, "split")
			f.frame(typePadding, 0, "odd").frame(typeData, flagLast, "by padding").add("b").frame(typeData, flagFirst, "unfinished")
		},
		"sessions of one frame without checksums": func(f *fixture) {
			for f.session = range int32(3) {
				f.add("a")
			}
		},
		"checksums turned on and off": func(f *fixture) {
			for _, f.crc = range []*crc32.Table{nil, algorithms[0], algorithms[1], nil} {
				f.session++
				f.add("", "same", "same").fill(5)
			}
		},
	} {
		for _, unstopped := range []bool{false, true} {
			f := newFixture(3, 0)
			build(f)
			f.unstopped = unstopped
			invalid, deleted := newFixture(4, 0).add("no"), newFixture(6, 0).add("no")
			invalid.state, deleted.state = 0, stateDeleted
			dir := directory(f, invalid, deleted)
			dir["3-1310720.rec.del"] = &fstest.MapFile{}
			if got, warnings, err := readAll(dir); err != nil || warnings > 0 || !slices.Equal(got, f.want) {
				t.Errorf("%s, unstopped %t: %d of %d messages, %d warnings, %v", name, unstopped, len(got), len(f.want), warnings, err)
			}
		}
	}
}

func TestLastFrameOfZerosWithARightChecksumIsSound(t *testing.T) {
	f := newFixture(0, 0)
	f.unstopped, f.crc = true, algorithms[0]
	if got, warnings, err := readAll(directory(f.add(string(make([]byte, 5000))))); err != nil || warnings != 0 || len(got) != 1 {
		t.Errorf("zeros with a right checksum: %d messages, %d warnings, %v", len(got), warnings, err)
	}
}

func TestDamageIsRefusedWithItsCause(t *testing.T) {
	put := func(name string, offset int, value uint32) func(fstest.MapFS) {
		return func(dir fstest.MapFS) { le.PutUint32(dir[name].Data[offset:], value) }
	}
	shorten := func(name string, size int) func(fstest.MapFS) {
		return func(dir fstest.MapFS) { dir[name].Data = dir[name].Data[:size] }
	}
	for _, c := range []struct {
		edit  func(fstest.MapFS)
		code  fault.Code
		cause string
	}{
		{put(catalogFile, 0, 0x040000), fault.NewerFormat, "version 4.0.0"},
		{put(catalogFile, 0, 0x020000), fault.Invalid, "ArchiveTool migrate"},
		{put(catalogFile, 16, 0), fault.Damaged, "alignment"},
		{put(catalogFile, 32, 1<<31-1), fault.Damaged, "impossible length"},
		{put(catalogFile, 32, 0), fault.Damaged, "more follows"},
		{put(catalogFile, 36, 9), fault.Damaged, "state 9"},
		{put(catalogFile, 32+96, 0), fault.Damaged, "term length"},
		{put(catalogFile, 32+112, 1<<32-1), fault.Damaged, "string"},
		{shorten(catalogFile, 100), fault.Damaged, "ends inside"},
		{shorten(catalogFile, 0), fault.Damaged, "0 bytes"},
		{func(dir fstest.MapFS) { delete(dir, catalogFile) }, fault.NotFound, catalogFile},
		{func(dir fstest.MapFS) { delete(dir, "0-131072.rec") }, fault.Damaged, "0-131072.rec: the file is missing"},
		{shorten("0-0.rec", 1000), fault.Damaged, "cut short"},
		{put("0-0.rec", 64, 0), fault.Damaged, "position 64"},
		{put("0-0.rec", 64, 1<<31-1), fault.Damaged, "does not fit"},
		{put("0-0.rec", 64, 4096), fault.Damaged, "MTU"},
		{put("0-0.rec", 64+4, 0x1c001), fault.NewerFormat, "version 1"},
		{put("0-0.rec", 64+20, 5), fault.Damaged, "term id"},
		{put("0-0.rec", 64+32, 5), fault.Damaged, "offset 64 of 0-0.rec: the frame fails its checksum"},
	} {
		f := newFixture(0, 0)
		f.crc = algorithms[1]
		dir := directory(f.fill(80))
		c.edit(dir)
		if _, _, err := readAll(dir); !errors.Is(err, c.code) || !strings.Contains(fmt.Sprint(err), c.cause) {
			t.Errorf("got %v, want %s with %q", err, c.code, c.cause)
		}
	}
}

func FuzzDirectory(f *testing.F) {
	for _, unstopped := range []bool{false, true} {
		seed := newFixture(0, 0).fill(6)
		seed.unstopped = unstopped
		f.Add(directory(seed)[catalogFile].Data, seed.at(0)[:seed.stop+headerSize])
	}
	f.Fuzz(func(t *testing.T, catalog, segment []byte) {
		messages, _, err := readAll(fstest.MapFS{catalogFile: {Data: catalog}, "0-0.rec": {Data: segment}})
		if _, named := errors.AsType[*fault.Error](err); err != nil && !named {
			t.Errorf("an error without a cause: %v", err)
		}
		if size := len(strings.Join(messages, "")); size > len(segment) {
			t.Errorf("%d bytes came out of %d", size, len(segment))
		}
	})
}
