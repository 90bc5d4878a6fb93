package object

import (
	"bytes"
	"errors"
	"hash/crc32"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

func FuzzIndex(f *testing.F) {
	h := historyOf(f, 2*frameBytes)
	o := h.objects[0]
	sound, err := h.fetchIndex(f.Context(), o)
	must(f, err)
	f.Add(sound.encode(), uint64(o.End/2))
	f.Fuzz(func(t *testing.T, data []byte, sought uint64) {
		o := o
		o.Checksum = crc32.Checksum(data, castagnoli)
		x, err := decodeIndex(data, o)
		if err != nil {
			return
		}
		for _, frame := range []int{x.holding(batch.Position(sought)), x.since(batch.Time(sought))} {
			if begin, end := x[frame].offset, x.endOf(frame, o); begin < 0 || end <= begin || end > o.IndexAt {
				t.Errorf("frame %d lies from %d to %d of %d", frame, begin, end, o.IndexAt)
			}
		}
	})
}

// Whatever the store has under an object's key, a reader gets the batches that were written, or is told of damage.
func FuzzObject(f *testing.F) {
	h := historyOf(f, 600)
	o := h.objects[0]
	sound, err := bucket.ReadAll(f.Context(), h.memory, o.Key(), o.Size)
	must(f, err)
	f.Add(sound)
	f.Add(sound[:o.IndexAt])
	f.Fuzz(func(t *testing.T, stored []byte) {
		must(t, h.memory.Put(t.Context(), o.Key(), bytes.NewReader(stored)))
		got, _, readErr := h.read(t, o.First, o.End)
		if want := h.between(o.First, o.End); !bytes.HasPrefix(want, got) || readErr == nil && len(got) < len(want) {
			t.Errorf("other batches came back, with %v", readErr)
		}
		verifyErr := h.Verify(t.Context(), o)
		if (verifyErr == nil) != bytes.HasPrefix(stored, sound) {
			t.Errorf("verifying gives %v", verifyErr)
		}
		for _, err := range []error{readErr, verifyErr} {
			if err != nil && !errors.Is(err, fault.Damaged) {
				t.Errorf("an error that is not about damage: %v", err)
			}
		}
	})
}
