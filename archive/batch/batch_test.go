package batch

import (
	"bytes"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"testing"
)

const golden = "48bf1646544401010a0000002962f81e0300000007000000" +
	"64000000000000000200000000000000e80300000000000005000000000000002800000000000000" +
	"03627579000473656c6c"

func sample() Batch {
	var builder Builder
	for _, message := range []string{"buy", "", "sell"} {
		builder.Add([]byte(message))
	}
	b := builder.Finish(0, 0)
	b.Stamp(Header{First: 100, Span: 2, Tag: 7, Time: 1000, Producer: 5, Sequence: 40, StartsSegment: true})
	return b
}

func TestGoldenBytes(t *testing.T) {
	if got := hex.EncodeToString(sample()); got != golden {
		t.Errorf("the batch is now %s", got)
	}
	want := Header{
		First:         100,
		Span:          2,
		Tag:           7,
		Time:          1000,
		Producer:      5,
		Sequence:      40,
		StartsSegment: true,
		Count:         3,
		Size:          74,
	}
	if got, err := ReadHeader(sample()); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestEveryFlipAndCutIsNoticed(t *testing.T) {
	for bit := range 8 * len(sample()) {
		b := sample()
		if _, _, err := Next(b[:bit/8]); !errors.Is(err, ErrShort) {
			t.Errorf("cut at %d: %v", bit/8, err)
		}
		b[bit/8] ^= 1 << (bit % 8)
		if _, _, err := Next(b); !errors.Is(err, ErrDamaged) {
			t.Errorf("bit %d: %v", bit, err)
		}
	}
}

func TestHeadersThatPassTheirChecksum(t *testing.T) {
	for what, c := range map[string]struct {
		offset int
		value  byte
		want   error
	}{
		"newer": {6, 3, ErrNewer}, "version 0": {6, 0, ErrDamaged}, "huge": {11, 0xff, ErrDamaged},
		"no message": {16, 0, ErrDamaged}, "too few": {16, 2, ErrDamaged}, "too many": {16, 4, ErrDamaged},
	} {
		b := sample()
		b[c.offset] = c.value
		le.PutUint32(b, crc32.Checksum(b[4:HeaderSize], castagnoli))
		_, _, err := Next(b)
		if err == nil {
			_, err = b.Largest()
		}
		if !errors.Is(err, c.want) {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

func TestNoAllocationPerMessage(t *testing.T) {
	buffer, message := make([]byte, 4096), []byte("order")
	allocations := testing.AllocsPerRun(10, func() {
		var builder Builder
		builder.Reset(buffer)
		for builder.Fits(message, len(buffer)) {
			builder.Add(message)
		}
		b, _, err := Next(builder.Finish(1, 0))
		if largest, _ := b.Largest(); err != nil || largest != len(message) {
			t.Fatal(largest, err)
		}
	})
	if allocations > 1 { // the race detector makes one for the header
		t.Errorf("%v allocations", allocations)
	}
}

func FuzzBatch(f *testing.F) {
	f.Add([]byte(sample()))
	f.Add([]byte(sample()[:70]))
	f.Add([]byte("\x03buy\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if b, rest, err := Next(data); err == nil && (len(b) != b.Header().Size || len(b)+len(rest) != len(data)) {
			t.Fatal("the split loses bytes")
		}
		// Checksums stop most inputs, so the data also serves as a body.
		var builder Builder
		builder.Add(data)
		for message, rest, ok := Body(data).Next(); ok; message, rest, ok = rest.Next() {
			builder.Add(message)
		}
		b, _, err := Next(builder.Finish(1, 2))
		if err != nil {
			t.Fatal(err)
		}
		first, _, _ := b.Body().Next()
		if largest, err := b.Largest(); err != nil || largest != len(data) || !bytes.Equal(first, data) {
			t.Errorf("largest %d, %v", largest, err)
		}
	})
}
