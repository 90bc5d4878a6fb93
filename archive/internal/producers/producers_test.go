package producers

import (
	"reflect"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// interleaved has two producers that take turns, with batches of two messages.
func interleaved(turns int) (table Table) {
	for i := range 2 * turns {
		h := batch.Header{
			Producer: batch.ProducerID(1 + i%2),
			Sequence: batch.Sequence(i / 2 * 2),
			First:    batch.Position(2 * i),
			Count:    2,
		}
		table.Add(h, h.End())
	}
	return table
}

func TestWindow(t *testing.T) {
	table := interleaved(window + 1)
	if _, found := table.Find(batch.Header{Producer: 2, Count: 2}); found {
		t.Error("the oldest batch is still there")
	}
	if first, found := table.Find(batch.Header{Producer: 2, Sequence: 2, Count: 2}); !found || first != 6 {
		t.Errorf("the next is at %d, %t", first, found)
	}
}

func TestClip(t *testing.T) {
	table := interleaved(3)
	table.Clip(5)
	one, _ := table.Next(1)
	if two, _ := table.Next(2); one != 3 || two != 2 {
		t.Errorf("the producers go on from %d and %d", one, two)
	}
}

func FuzzTable(f *testing.F) {
	table := interleaved(3)
	f.Add(table.Append(nil))
	f.Add([]byte{0, 1, 0})
	f.Add([]byte{0, 1, 2, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		table, err := Decode(data)
		if err != nil {
			return
		}
		table.Clip(7)
		if again, err := Decode(table.Append(nil)); err != nil || !reflect.DeepEqual(again, table) {
			t.Errorf("a second round gives %+v, %v", again, err)
		}
	})
}
