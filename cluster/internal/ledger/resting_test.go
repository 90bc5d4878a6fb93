package ledger

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// restingDir is a data directory in which recordings 1 to 3 are at rest.
type restingDir struct {
	t    *testing.T
	path string
}

var aRest = Rest{Shape: 7, End: 10, Bytes: 100, FirstEnd: 5, FirstNewest: 99}

func newRestingDir(t *testing.T) restingDir {
	d := restingDir{t, t.TempDir()}
	l := d.open()
	for id := range catalog.RecordingID(3) {
		l.SetRest(id+1, aRest)
		d.must(l.SaveRests())
	}
	return d
}

func (d restingDir) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

func (d restingDir) open() *Ledger {
	l, err := Open(vfs.OS(), d.path, d.path, "n1.a")
	d.must(err)
	return l
}

func (d restingDir) content() []byte {
	content, err := os.ReadFile(filepath.Join(d.path, restingName))
	d.must(err)
	return content
}

func (d restingDir) write(content []byte) {
	d.must(os.WriteFile(filepath.Join(d.path, restingName), content, 0o600))
}

func (d restingDir) expect(want ...catalog.RecordingID) {
	d.t.Helper()
	l := d.open()
	if got := l.RestingIDs(); !slices.Equal(got, want) || l.RestingBytes() != int64(len(want))*aRest.Bytes {
		d.t.Fatalf("at rest are %v with %d bytes, want %v", got, l.RestingBytes(), want)
	}
}

func TestRestsOutliveTheProcessUntilTheyEnd(t *testing.T) {
	d := newRestingDir(t)
	l := d.open()
	if rest, _ := l.Resting(2); rest != aRest {
		t.Errorf("read %+v, want %+v", rest, aRest)
	}
	before := len(d.content())
	d.must(l.EndRest(2))
	d.expect(1, 3)
	if grown := len(d.content()) - before; grown != restSize {
		t.Errorf("one change has added %d bytes, want %d", grown, restSize)
	}
}

func TestDamageCannotBringAnEndedRestBack(t *testing.T) {
	d := newRestingDir(t)
	d.must(d.open().EndRest(2))
	whole := d.content()
	for at := range whole {
		damaged := slices.Clone(whole)
		damaged[at] ^= 1
		d.write(damaged)
		d.expect()
	}
}

func TestAnUnfinishedEntryIsWrittenOver(t *testing.T) {
	d := newRestingDir(t)
	d.write(append(d.content(), 1, 2, 3))
	l := d.open()
	l.SetRest(4, aRest)
	d.must(l.SaveRests())
	d.expect(1, 2, 3, 4)
}

func TestTheFileOfRestsSheds(t *testing.T) {
	d := newRestingDir(t)
	l := d.open()
	for id := catalog.RecordingID(4); id < 2*spareRests; id++ {
		l.SetRest(id, aRest)
		l.Forget(id)
	}
	d.must(l.SaveRests())
	d.must(l.EndRest(1))
	d.expect(2, 3)
	if size := len(d.content()); size != len(restingHeader)+2*restSize {
		t.Errorf("the file has %d bytes for two rests", size)
	}
}

func TestARestThatAStartEndsCountsAsEvidence(t *testing.T) {
	d := newRestingDir(t)
	l := d.open()
	d.must(l.KeepRests([]catalog.RecordingID{1, 3}))
	d.expect(1, 3)
	acknowledged, _ := l.Acknowledged(&catalog.Recording{ID: 2})
	if acknowledged != aRest.End || l.Committed(2) != aRest.End {
		t.Errorf("acknowledged %d and committed %d, want %d", acknowledged, l.Committed(2), aRest.End)
	}
}

func TestOnlyTheNewestRestsKeepTheirMarks(t *testing.T) {
	d := newRestingDir(t)
	l := d.open()
	d.must(l.Activate(nil))
	defer l.Close()
	use := func(id catalog.RecordingID) {
		_, err := l.Mark(id)
		d.must(err)
	}
	rest := func(id catalog.RecordingID) {
		use(id)
		l.SetRest(id, aRest)
		l.Unmark(id)
	}
	const oldRest, inUse, closed, last = 1, 4, 5, 5 + mostKept
	rest(inUse)
	use(inUse)
	for id := catalog.RecordingID(closed); id <= last; id++ {
		rest(id)
	}
	rest(oldRest) // as the scrub does, which must push no other mark out
	rest(last)
	for id, want := range map[catalog.RecordingID]bool{
		oldRest: false, inUse: true, closed: false, closed + 1: true, last: true,
	} {
		if _, marked := l.marks.marks[id]; marked != want {
			t.Errorf("recording %d has a mark: %t, want %t", id, marked, want)
		}
	}
}
