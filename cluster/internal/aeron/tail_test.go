package aeron

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/tapedeck/tapedeck/archive/fault"
)

func choosing(t *testing.T, choices string) Options {
	t.Helper()
	var options Options
	must(t, options.DoubtfulTail.Set(choices))
	return options
}

func TestDoubtfulTailIsRefusedUntilItIsKeptOrDropped(t *testing.T) {
	const cannotKeep = -1
	long := strings.Repeat("b", 5000)
	withZeros := "b" + string(make([]byte, 5000))
	fillSegment := func(f *fixture) {
		message := strings.Repeat("a", fixtureMTU-headerSize)
		for f.stop < f.segmentLength {
			f.frame(typeData, flagFirst|flagLast, message)
			f.want = append(f.want, message)
		}
	}
	for _, c := range []struct {
		name, cause   string
		build         func(*fixture)
		kept, dropped int // how many messages are left
	}{
		{"a message that ends in zeros", "all zeros in a page", func(f *fixture) { f.add("a", withZeros) }, 2, 1},
		{"zeros at the end of a full segment", "all zeros in a page", func(f *fixture) {
			fillSegment(f)
			clear(f.at(f.stop - pageSize))
			f.want[15] = string(f.at(f.stop - fixtureMTU + headerSize))
			f.at(f.stop)
		}, 16, 15},
		{"a torn frame with a checksum", "fails its checksum", func(f *fixture) {
			f.crc = algorithms[1]
			clear(f.add("a", long).at(pageSize))
		}, cannotKeep, 1},
		{"a frame with a checksum, torn inside a page", "fails its checksum", func(f *fixture) {
			f.crc = algorithms[1]
			clear(f.add("a", long[:1000]).at(512))
		}, cannotKeep, 1},
		{"frames after a gap", "break off at position 64", func(f *fixture) {
			clear(f.add("a", "b", "c").at(64)[:64])
		}, cannotKeep, 1},
		{"a negative length", "break off at position 64", func(f *fixture) {
			f.add("a", "b").at(64)[3] = 0x80
		}, cannotKeep, 1},
		{"a lost page that tears a frame", "and its last frame, at position 64", func(f *fixture) {
			clear(f.add("a", long, long, "c").at(pageSize)[:pageSize])
		}, cannotKeep, 1},
		{"a gap before an empty segment", "break off", func(f *fixture) {
			fillSegment(f)
			clear(f.at(f.stop - fixtureMTU))
			f.at(f.stop)
		}, cannotKeep, 15},
		{"a file that ends after a frame", "cut short at position 64", func(f *fixture) {
			f.segments["0-0.rec"] = f.add("a", "b").at(0)[:64]
		}, 1, 1},
		{"a file that ends in a frame", "cut short inside", func(f *fixture) {
			f.segments["0-0.rec"] = f.add("a", long).at(0)[:200]
		}, cannotKeep, 1},
		{"frames after the stop position", "past its stop position, 64", func(f *fixture) {
			f.add("a", "b", "c")
			f.unstopped = false
			f.stop = 64
		}, 3, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(0, 0)
			f.unstopped = true
			c.build(f)
			dir := directory(f)
			wantDamage(t, dir, c.cause)
			wantDamage(t, dir, "--doubtful-tail")
			for choice, count := range map[string]int{"keep": c.kept, "drop": c.dropped} {
				got, warnings, err := readWith(dir, choosing(t, choice))
				if count == cannotKeep {
					if !errors.Is(err, fault.Damaged) || !strings.Contains(err.Error(), "--doubtful-tail 0=drop") {
						t.Errorf("keeping a broken tail gave %v", err)
					}
				} else if err != nil || warnings != 1 || !slices.Equal(got, f.want[:count]) {
					t.Errorf("%s: %d messages, %d warnings, %v", choice, len(got), warnings, err)
				}
			}
		})
	}
}

func TestEachDoubtfulTailIsNamedAndDecidedOnItsOwn(t *testing.T) {
	withZeros := string(make([]byte, 5000))
	var all []*fixture
	for id, last := range []string{withZeros, withZeros, "sound"} {
		f := newFixture(int64(id), 0).add("a", last)
		f.unstopped = true
		all = append(all, f)
	}
	dir := directory(all...)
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
	f := checksummed().add("a", "truncated")
	f.stop = 64
	wantMessages(t, directory(f), []string{"a"})
}

func TestFramesThatAeronWritesMeanwhileAreNoGap(t *testing.T) {
	f := newFixture(0, 0).add("a", "written since")
	finder := tailFinder{dir: fstest.MapFS{"0-0.rec": {Data: f.at(0)}}, recording: &f.recording}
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
