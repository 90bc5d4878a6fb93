package ledger

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// Whatever the three files hold, a member knows no less of its own unreliability than they say.
func FuzzLedgerFiles(f *testing.F) {
	f.Add([]byte("\x01[1,2]"), []byte("\x01{\"1\":7}"), true, uint16(headerSize), []byte{1, 0, 0, 0, 0, 0, 0, 0, 9})
	f.Add([]byte("\x02[]"), []byte("\x01null"), true, uint16(4), []byte{2})
	f.Add([]byte("\x01[1]"), []byte("\x01{\"1\":7}"), false, uint16(16), []byte("n2"))
	f.Fuzz(func(t *testing.T, suspect, clean []byte, checksummed bool, at uint16, overwrite []byte) {
		h := newHost(t)
		marks := newMarkFile(vfs.OS(), h.run, self)
		h.must(errors.Join(marks.create(Ends{1: 5}, nil), marks.close()))
		sound := h.read(h.markPath())
		edited := slices.Clone(sound)
		copy(edited[at:], overwrite)
		h.must(os.WriteFile(h.markPath(), edited, 0o600))
		for name, body := range map[string][]byte{suspectFile: suspect, cleanFile: clean} {
			sum := crc32.Checksum(body, castagnoli)
			if !checksummed {
				sum++
			}
			sealed := append(binary.LittleEndian.AppendUint32(nil, sum), body...)
			h.must(os.WriteFile(filepath.Join(h.data, name), sealed, 0o600))
		}

		l, err := Open(vfs.OS(), h.data, h.run, self)
		if errors.Is(err, fault.NewerFormat) {
			return
		}
		h.must(err)
		end, doubtful := l.Acknowledged(&catalog.Recording{ID: 1})
		ends, stoppedCleanly, _ := readRecord[Ends](vfs.OS(), filepath.Join(h.data, cleanFile))
		slotsIntact := slices.Equal(edited[headerSize:], sound[headerSize:])
		switch {
		case !checksummed && (!doubtful || stoppedCleanly):
			t.Fatal("a record with a wrong checksum was believed")
		case end < ends[1]:
			t.Fatalf("the end is %d, and the clean record says %d", end, ends[1])
		case slotsIntact && !stoppedCleanly && !doubtful && end != 5:
			t.Fatalf("a changed header moved the mark to %d, and raised no doubt", end)
		}
		// Suspicions outlive the start that replaces the files.
		h.must(errors.Join(l.Activate(Ends{1: end}), l.Close()))
		next := h.open()
		again, doubtful := next.Acknowledged(&catalog.Recording{ID: 1})
		if again != end || doubtful || !maps.Equal(next.suspects, l.suspects) {
			t.Fatalf("the end %d and the suspects %v became %d and %v", end, l.suspects, again, next.suspects)
		}
	})
}
