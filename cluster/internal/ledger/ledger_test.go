package ledger

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

const self catalog.MemberID = "n1.0123456789ab"

// host is the two directories that outlive a process.
type host struct {
	*testing.T
	data, run string
}

func newHost(t *testing.T) host {
	run, err := os.MkdirTemp(vfs.VolatileDir(), "tapedeck-test-")
	h := host{t, t.TempDir(), run}
	h.must(err)
	t.Cleanup(func() { h.must(os.RemoveAll(run)) })
	return h
}

func (h host) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h host) markPath() string { return filepath.Join(h.run, string(self)+".mark") }

func (h host) read(path string) []byte {
	h.Helper()
	data, err := os.ReadFile(path)
	h.must(err)
	return data
}

func (h host) edit(path string, change func([]byte) []byte) {
	h.Helper()
	h.must(os.WriteFile(path, change(h.read(path)), 0o600))
}

func (h host) open() *Ledger {
	h.Helper()
	l, err := Open(vfs.OS(), h.data, h.run, self)
	h.must(err)
	h.Cleanup(func() { _ = l.Close() })
	return l
}

func (h host) start(ends Ends) *Ledger {
	h.Helper()
	l := h.open()
	h.must(l.Activate(ends))
	return l
}

func (h host) acknowledge(l *Ledger, id catalog.RecordingID, end batch.Position) {
	h.Helper()
	mark, err := l.Mark(id)
	h.must(err)
	mark.Set(end)
}

// expect checks what a start would now make of a recording at level 0.
func (h host) expect(id catalog.RecordingID, end batch.Position, doubtful bool) {
	h.Helper()
	if gotEnd, gotDoubt := h.open().Acknowledged(&catalog.Recording{ID: id}); gotEnd != end || gotDoubt != doubtful {
		h.Errorf("recording %d: acknowledged %d, doubtful %v; want %d, %v", id, gotEnd, gotDoubt, end, doubtful)
	}
}

func TestAMarkOutlivesItsProcess(t *testing.T) {
	h := newHost(t)
	l := h.start(Ends{1: 10, 2: 20})
	h.acknowledge(l, 1, 500)
	h.acknowledge(l, 3, 7)
	h.expect(1, 500, false)
	h.expect(2, 20, false)
	h.expect(3, 7, false)
	h.expect(4, 0, false)
	h.acknowledge(l, 1, 400) // as before a cut
	h.expect(1, 400, false)
}

func TestMarksThatDoNotCount(t *testing.T) {
	ownedBy := func(change func(*owner)) func(host) {
		return func(h host) {
			other := newMarkFile(vfs.OS(), h.run, self).owner()
			change(&other)
			header, err := json.Marshal(other)
			h.must(err)
			h.edit(h.markPath(), func(data []byte) []byte {
				clear(data[5:headerSize])
				copy(data[5:], header)
				return data
			})
		}
	}
	for name, spoil := range map[string]func(host){
		"missing":        func(h host) { h.must(os.Remove(h.markPath())) },
		"another boot":   ownedBy(func(o *owner) { o.Boot = "an earlier one" }),
		"another mount":  ownedBy(func(o *owner) { o.Mount = "12345" }),
		"another member": ownedBy(func(o *owner) { o.Member = "n1.ffffffffffff" }),
		"empty":          func(h host) { h.must(os.Truncate(h.markPath(), 0)) },
		"cut short":      func(h host) { h.must(os.Truncate(h.markPath(), headerSize)) },
		"zeroed": func(h host) {
			h.edit(h.markPath(), func(data []byte) []byte { return make([]byte, len(data)) })
		},
		"garbled owner": func(h host) { h.edit(h.markPath(), func(data []byte) []byte { data[5] ^= 1; return data }) },
		"unfinished":    func(h host) { h.must(os.Rename(h.markPath(), h.markPath()+".tmp")) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.must(h.start(Ends{1: 500}).Close())
			spoil(h)
			h.expect(1, 0, true)
			for _, level := range []catalog.SyncLevel{catalog.SyncData, catalog.SyncAll} {
				if _, doubtful := h.open().Acknowledged(&catalog.Recording{ID: 1, SyncLevel: level}); doubtful {
					t.Errorf("level %d is in doubt, though it was synced before each acknowledgement", level)
				}
			}
		})
	}
}

func TestACleanRecordServesOneStart(t *testing.T) {
	h := newHost(t)
	h.must(h.start(Ends{1: 10}).CloseClean(Ends{1: 500}))
	if _, err := os.Stat(h.markPath()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the mark file is left after a clean stop: %v", err)
	}
	h.expect(1, 500, false)
	h.expect(1, 500, false) // a start that got no further than Open used nothing up
	h.expect(2, 0, false)

	h.must(h.start(Ends{1: 500}).Close())
	h.must(os.Remove(h.markPath()))
	h.expect(1, 0, true)
}

func TestTheHigherOfMarkAndCleanRecordCounts(t *testing.T) {
	h := newHost(t)
	h.must(h.start(Ends{1: 10, 2: 900}).Close())
	h.must(Reset(vfs.OS(), h.data, Ends{1: 500, 2: 20}))
	h.expect(1, 500, false)
	h.expect(2, 900, false)
}

func TestSuspicionLastsUntilTrustIsSaved(t *testing.T) {
	h := newHost(t)
	l := h.start(nil)
	h.must(l.Lower(Suspect, 1, 4))
	l.Trust(1)
	if !l.Suspected(1) || !h.open().Suspected(1) {
		t.Error("trust counts before it is saved")
	}
	h.must(l.Save())
	h.must(l.CloseClean(Ends{1: 5, 4: 5}))
	if l = h.start(nil); l.Suspected(1) || !l.Suspected(4) {
		t.Errorf("after a restart 1 is suspected: %v, and 4: %v", l.Suspected(1), l.Suspected(4))
	}
	h.must(l.Close())
	h.must(Reset(vfs.OS(), h.data, Ends{}))
	if h.open().Suspected(4) {
		t.Error("a suspicion outlived Reset")
	}
}

func TestADamagedRecordCountsAsMissing(t *testing.T) {
	for _, file := range []string{cleanFile, suspectFile} {
		t.Run(file, func(t *testing.T) {
			h := newHost(t)
			h.must(h.start(nil).CloseClean(Ends{1: 500}))
			path := filepath.Join(h.data, file)
			sound := h.read(path)
			check := func(what string) {
				l := h.open()
				_, unsynced := l.Acknowledged(&catalog.Recording{ID: 1})
				_, synced := l.Acknowledged(&catalog.Recording{ID: 1, SyncLevel: catalog.SyncAll})
				if !unsynced || synced != (file == suspectFile) {
					t.Errorf("%s: level 0 is doubtful: %v, and level 2: %v", what, unsynced, synced)
				}
			}
			for at := range sound {
				flipped := bytes.Clone(sound)
				flipped[at] ^= 2
				h.must(os.WriteFile(path, flipped, 0o600))
				check(fmt.Sprint("a flip in byte ", at))
				h.must(os.WriteFile(path, sound[:at], 0o600))
				check(fmt.Sprint("cut at byte ", at))
			}
			h.must(os.Remove(path))
			check("removed")
		})
	}
}

func TestANewerVersionIsRefusedByName(t *testing.T) {
	for _, file := range []string{cleanFile, suspectFile, "mark"} {
		t.Run(file, func(t *testing.T) {
			h := newHost(t)
			h.must(h.start(Ends{1: 5}).Close())
			h.must(Reset(vfs.OS(), h.data, Ends{1: 5}))
			path := filepath.Join(h.data, file)
			if file == "mark" {
				path = h.markPath()
			}
			h.edit(path, func(data []byte) []byte {
				if data[4]++; file != "mark" {
					le.PutUint32(data, crc32.Checksum(data[4:], castagnoli))
				}
				return data
			})
			_, err := Open(vfs.OS(), h.data, h.run, self)
			if !errors.Is(err, fault.NewerFormat) || !strings.Contains(err.Error(), path) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestTheMarkFileGrowsAndReusesSlots(t *testing.T) {
	const many = 2 * growBy / slotSize
	h := newHost(t)
	l := h.start(nil)
	for id := catalog.RecordingID(1); id <= many; id++ {
		h.acknowledge(l, id, batch.Position(3*id))
	}
	size := len(h.read(h.markPath()))
	for id := catalog.RecordingID(many + 1); id <= 3*many; id++ {
		l.Forget(id - many)
		_, err := l.Mark(id)
		h.must(err)
		if id == many+1 {
			h.expect(1, 0, false)
			h.expect(many, 3*many, false)
			h.expect(id, 0, false) // not the end that its slot held before
		}
	}
	if now := len(h.read(h.markPath())); now != size {
		t.Errorf("the file grew from %d to %d bytes for as many recordings", size, now)
	}
}

func TestGoldenBytes(t *testing.T) {
	h := newHost(t)
	l := h.start(Ends{7: 5000})
	golden := func(file, checksum, body string) {
		t.Helper()
		got := hex.EncodeToString(h.read(filepath.Join(h.data, file)))
		want := checksum + hex.EncodeToString([]byte(body))
		if got != want {
			t.Errorf("%s is %s, want %s", file, got, want)
		}
	}
	want := make([]byte, 64<<10)
	copy(want, fmt.Sprintf("TDMK\x01"+`{"member":"n1.0123456789ab","boot":%q,"mount":%q}`,
		vfs.OS().BootID(), vfs.OS().MountID(h.run)))
	binary.NativeEndian.PutUint64(want[512:], 7)
	binary.NativeEndian.PutUint64(want[520:], 5000)
	binary.NativeEndian.PutUint64(want[528:], 1<<63|7) // nothing is known to be committed
	if got := h.read(h.markPath()); !bytes.Equal(got, want) {
		t.Errorf("the mark file has %d bytes and begins %q", len(got), got[:528])
	}

	golden(suspectFile, "92c87a21", "\x01null")
	h.must(l.Lower(Suspect, 4, 1))
	golden(suspectFile, "112c3bc9", "\x01[1,4]")
	h.must(l.CloseClean(Ends{1: 5000}))
	golden(cleanFile, "146d3534", "\x01"+`{"1":5000}`)
}
