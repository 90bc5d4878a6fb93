package format

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/model"
)

func TestMeteredAsksOnceForEachLargeMessage(t *testing.T) {
	const limit = 1 << 20
	sizes := []int{1, limit, largeMessage - 100, largeMessage + 1, 0}
	for format, want := range map[Format][]int64{
		Lines: {limit, limit}, LengthPrefixed: {limit, largeMessage + 1}, NDJSON: {6*limit + 64<<10, 6*limit + 64<<10},
	} {
		var input bytes.Buffer
		w := NewWriter(&input, format)
		for _, size := range append(sizes, limit+1) {
			_ = w.Write(model.Message{Data: bytes.Repeat([]byte("m"), size)})
		}
		_ = w.Flush()

		var asked []int64
		r := NewMetered(bytes.NewReader(input.Bytes()), format, Limit{Bytes: limit}, func(n int64) error {
			asked = append(asked, n)
			return nil
		})
		for _, size := range sizes {
			if message, err := r.Next(); err != nil || len(message) != size {
				t.Fatalf("%s: got %d bytes (%v), want %d", format, len(message), err, size)
			}
			r.Forget()
		}
		if !slices.Equal(asked, want) {
			t.Errorf("%s: it asked for %v, want %v", format, asked, want)
		}
		if _, err := r.Next(); !errors.Is(err, fault.TooLarge) {
			t.Errorf("%s: a message over the limit got %v", format, err)
		}

		refuse := func(int64) error { return fault.New(fault.Unavailable, "no room") }
		r = NewMetered(&input, format, Limit{Bytes: limit}, refuse)
		_, _ = r.Next()
		if _, err := r.Next(); !errors.Is(err, fault.Unavailable) || cap(r.reader.long) >= limit {
			t.Errorf("%s: without room it got %v, and took %d bytes", format, err, cap(r.reader.long))
		}
	}
}
