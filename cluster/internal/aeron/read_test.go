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
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/aerontest"
)

func readAll(dir fs.FS) (messages []string, warnings int, err error) {
	return readWith(dir, Options{})
}

func readWith(dir fs.FS, options Options) (messages []string, warnings int, err error) {
	options.Warn = func(string, ...any) { warnings++ }
	recordings, err := Open(dir, options)
	for i := 0; err == nil && i < len(recordings); i++ {
		err = recordings[i].Verify(func(message []byte, _ int64) error {
			messages = append(messages, string(message))
			return nil
		})
	}
	return messages, warnings, err
}

func TestReadsWhatAeronWouldReplay(t *testing.T) {
	for name, build := range map[string]func(*aerontest.Recording){
		"empty":                  func(*aerontest.Recording) {},
		"fragments and segments": func(f *aerontest.Recording) { f.Add("").Fill(150) },
		"a late start": func(f *aerontest.Recording) {
			f.Start, f.Stop = 1<<32+minTermLength+640, 1<<32+minTermLength+640
			f.Fill(100)
		},
		"stray fragments": func(f *aerontest.Recording) {
			f.Frame(typeData, flagLast, "end").Frame(typeData, flagFirst, "abandoned").Add("a").Frame(typeData,
				flagFirst, "split")
			f.Frame(typePadding, 0, "odd").Frame(typeData, flagLast, "by padding").Add("b").Frame(typeData, flagFirst,
				"unfinished")
		},
		"sessions of one frame without checksums": func(f *aerontest.Recording) {
			for f.Session = range int32(3) {
				f.Add("a")
			}
		},
		"checksums turned on and off": func(f *aerontest.Recording) {
			for _, f.CRC = range []*crc32.Table{nil, algorithms[0], algorithms[1], nil} {
				f.Session++
				f.Add("", "same", "same").Fill(5)
			}
		},
	} {
		for _, unstopped := range []bool{false, true} {
			f := aerontest.New(3, 0)
			build(f)
			f.Unstopped = unstopped
			invalid, deleted := aerontest.New(4, 0).Add("no"), aerontest.New(6, 0).Add("no")
			invalid.State, deleted.State = 0, stateDeleted
			dir := aerontest.Directory(f, invalid, deleted)
			dir["3-1310720.rec.del"] = &fstest.MapFile{}
			if got, warnings, err := readAll(dir); err != nil || warnings > 0 || !slices.Equal(got, f.Want) {
				t.Errorf("%s, unstopped %t: %d of %d messages, %d warnings, %v",
					name, unstopped, len(got), len(f.Want), warnings, err)
			}
		}
	}
}

func TestLastFrameOfZerosWithARightChecksumIsSound(t *testing.T) {
	f := aerontest.New(0, 0)
	f.Unstopped, f.CRC = true, algorithms[0]
	if got, warnings, err := readAll(aerontest.Directory(f.Add(string(make([]byte, 5000))))); err != nil || warnings != 0 || len(got) != 1 {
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
		f := aerontest.New(0, 0)
		f.CRC = algorithms[1]
		dir := aerontest.Directory(f.Fill(80))
		c.edit(dir)
		if _, _, err := readAll(dir); !errors.Is(err, c.code) || !strings.Contains(fmt.Sprint(err), c.cause) {
			t.Errorf("got %v, want %s with %q", err, c.code, c.cause)
		}
	}
}

func FuzzDirectory(f *testing.F) {
	for _, unstopped := range []bool{false, true} {
		seed := aerontest.New(0, 0).Fill(6)
		seed.Unstopped = unstopped
		f.Add(aerontest.Directory(seed)[catalogFile].Data, seed.At(0)[:seed.Stop+headerSize])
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
