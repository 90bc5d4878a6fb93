package aeron

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/aerontest"
)

func choosing(t *testing.T, choices string) Options {
	t.Helper()
	var options Options
	if err := options.DoubtfulTail.Set(choices); err != nil {
		t.Fatal(err)
	}
	return options
}

func TestDoubtfulTailIsRefusedUntilItIsKeptOrDropped(t *testing.T) {
	const cannotKeep = -1
	long := strings.Repeat("b", 5000)
	withZeros := "b" + string(make([]byte, 5000))
	fillSegment := func(f *aerontest.Recording) {
		message := strings.Repeat("a", aerontest.MTU-headerSize)
		for f.Stop < f.SegmentLength {
			f.Frame(typeData, flagFirst|flagLast, message)
			f.Want = append(f.Want, message)
		}
	}
	for _, c := range []struct {
		name, cause   string
		build         func(*aerontest.Recording)
		kept, dropped int // how many messages are left
	}{
		{
			"a message that ends in zeros",
			"all zeros in a page",
			func(f *aerontest.Recording) { f.Add("a", withZeros) },
			2,
			1,
		},
		{"zeros at the end of a full segment", "all zeros in a page", func(f *aerontest.Recording) {
			fillSegment(f)
			clear(f.At(f.Stop - pageSize))
			f.Want[15] = string(f.At(f.Stop - aerontest.MTU + headerSize))
			f.At(f.Stop)
		}, 16, 15},
		{"a torn frame with a checksum", "fails its checksum", func(f *aerontest.Recording) {
			f.CRC = algorithms[1]
			clear(f.Add("a", long).At(pageSize))
		}, cannotKeep, 1},
		{"a frame with a checksum, torn inside a page", "fails its checksum", func(f *aerontest.Recording) {
			f.CRC = algorithms[1]
			clear(f.Add("a", long[:1000]).At(512))
		}, cannotKeep, 1},
		{"frames after a gap", "break off at position 64", func(f *aerontest.Recording) {
			clear(f.Add("a", "b", "c").At(64)[:64])
		}, cannotKeep, 1},
		{"a negative length", "break off at position 64", func(f *aerontest.Recording) {
			f.Add("a", "b").At(64)[3] = 0x80
		}, cannotKeep, 1},
		{"a lost page that tears a frame", "and its last frame, at position 64", func(f *aerontest.Recording) {
			clear(f.Add("a", long, long, "c").At(pageSize)[:pageSize])
		}, cannotKeep, 1},
		{"a gap before an empty segment", "break off", func(f *aerontest.Recording) {
			fillSegment(f)
			clear(f.At(f.Stop - aerontest.MTU))
			f.At(f.Stop)
		}, cannotKeep, 15},
		{"a file that ends after a frame", "cut short at position 64", func(f *aerontest.Recording) {
			f.Segments["0-0.rec"] = f.Add("a", "b").At(0)[:64]
		}, 1, 1},
		{"a file that ends in a frame", "cut short inside", func(f *aerontest.Recording) {
			f.Segments["0-0.rec"] = f.Add("a", long).At(0)[:200]
		}, cannotKeep, 1},
		{"frames after the stop position", "past its stop position, 64", func(f *aerontest.Recording) {
			f.Add("a", "b", "c")
			f.Unstopped = false
			f.Stop = 64
		}, 3, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := aerontest.New(0, 0)
			f.Unstopped = true
			c.build(f)
			dir := aerontest.Directory(f)
			wantDamage(t, dir, c.cause)
			wantDamage(t, dir, "--doubtful-tail")
			for choice, count := range map[string]int{"keep": c.kept, "drop": c.dropped} {
				got, warnings, err := readWith(dir, choosing(t, choice))
				if count == cannotKeep {
					if !errors.Is(err, fault.Damaged) || !strings.Contains(err.Error(), "--doubtful-tail 0=drop") {
						t.Errorf("keeping a broken tail gave %v", err)
					}
				} else if err != nil || warnings != 1 || !slices.Equal(got, f.Want[:count]) {
					t.Errorf("%s: %d messages, %d warnings, %v", choice, len(got), warnings, err)
				}
			}
		})
	}
}

func TestEachDoubtfulTailIsNamedAndDecidedOnItsOwn(t *testing.T) {
	withZeros := string(make([]byte, 5000))
	var all []*aerontest.Recording
	for id, last := range []string{withZeros, withZeros, "sound"} {
		f := aerontest.New(int64(id), 0).Add("a", last)
		f.Unstopped = true
		all = append(all, f)
	}
	dir := aerontest.Directory(all...)
	wantDamage(t, dir, "recording 0 has a doubtful tail")
	wantDamage(t, dir, "recording 1 has a doubtful tail")
	if _, _, err := readWith(dir, choosing(t, "0=keep")); !errors.Is(err, fault.Damaged) {
		t.Errorf("with one tail undecided: %v", err)
	}
	got, _, err := readWith(dir, choosing(t, "drop,1=keep"))
	if err != nil || !slices.Equal(got, []string{"a", "a", withZeros, "a", "sound"}) {
		t.Errorf("%d messages, %v", len(got), err)
	}
}

func TestChecksummedStopPositionIsTrusted(t *testing.T) {
	f := aerontest.Checksummed().Add("a", "truncated")
	f.Stop = 64
	wantMessages(t, aerontest.Directory(f), []string{"a"})
}

func TestFramesThatAeronWritesMeanwhileAreNoGap(t *testing.T) {
	f := aerontest.New(0, 0).Add("a", "written since")
	dir := aerontest.Directory(f)
	listed, err := readCatalog(dir)
	if err != nil {
		t.Fatal(err)
	}
	finder := tailFinder{dir: dir, recording: &listed.valid[0]}
	if gap, err := finder.isGap(64); gap || err != nil {
		t.Errorf("gap %t, %v", gap, err)
	}
}

func TestMalformedTailChoicesAreRefused(t *testing.T) {
	for _, list := range []string{"", "yes", "keep,", "x=keep", "-1=keep", "1=", "keep,drop", "1=keep,1=drop"} {
		if err := new(TailChoices).Set(list); err == nil {
			t.Errorf("%q was accepted", list)
		}
	}
}
