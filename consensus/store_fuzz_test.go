package consensus

import (
	"errors"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// The patch is both damage to the bbolt file, which the page check and the envelopes must notice
// unless it is harmless, and the body of a snapshot with a sound checksum.
func FuzzRaftFiles(f *testing.F) {
	s := filled(f)
	must(f, s.bolt.Close())
	want, err := contents(s.dir)
	must(f, err)
	sound, snapshot := readFile(f, storePath(s.dir)), readFile(f, snapshotPath(s.dir))
	for page := range uint8(12) {
		f.Add(page, uint16(10), []byte{1})
	}
	f.Add(uint8(3), uint16(16), snapshot[len(snapshotMagic)+envelopeSize:])
	f.Fuzz(func(t *testing.T, page uint8, offset uint16, patch []byte) {
		damaged := slices.Clone(sound)
		at := (int(page)*os.Getpagesize() + int(offset)) % len(damaged)
		for i := range min(len(patch), len(damaged)-at) {
			damaged[at+i] ^= patch[i]
		}
		file, err := os.OpenFile(storePath(s.dir), os.O_WRONLY, 0)
		must(t, err)
		_, err = file.Write(damaged)
		must(t, errors.Join(err, file.Close()))
		if got, err := contents(s.dir); got != want && !errors.Is(err, fault.Damaged) {
			t.Fatalf("read %s, %v, want %s", got, err, want)
		}

		head, state, err := decodeSnapshot(append([]byte(snapshotMagic), seal([]byte(snapshotMagic), patch)...))
		if err != nil {
			return
		}
		again, same, err := decodeSnapshot(encodeSnapshot(t, head, state))
		if err != nil || !reflect.DeepEqual(again, head) || !slices.Equal(same, state) {
			t.Fatalf("the snapshot %+v became %+v, %v", head, again, err)
		}
	})
}
