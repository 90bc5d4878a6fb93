package batch

import (
	"slices"
	"testing"
)

func TestOneBitOffTellsRotFromAnUnfinishedWrite(t *testing.T) {
	var builder Builder
	builder.Reset(nil)
	builder.Add(append([]byte("an order whose last field is zero"), make([]byte, 64)...))
	builder.Add([]byte("and one more"))
	whole := builder.Finish(1, 0)
	whole.Stamp(whole.Header())
	for bit := range 8 * len(whole) {
		rotten := slices.Clone(whole)
		rotten[bit/8] ^= 1 << (bit % 8)
		if isVersion := bit/8 == 6; !isVersion && !OneBitOff(rotten) {
			t.Fatalf("bit %d of byte %d passes for an unfinished write", bit%8, bit/8)
		}
	}
	for written := range len(whole) {
		zeroed := append(slices.Clone(whole[:written]), make([]byte, len(whole)-written)...)
		if OneBitOff(whole[:written]) || OneBitOff(zeroed) {
			t.Fatalf("a write of %d bytes passes for rot", written)
		}
	}
}
