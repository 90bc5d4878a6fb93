package sidecar

import (
	"bytes"
	"encoding/hex"
	"hash/crc32"
	"reflect"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
)

const golden = "544449580100000064000000000000004a000000000000006700000000000000" +
	"48bf1646544401010a0000002962f81e03000000070000006400000000000000" +
	"0200000000000000e80300000000000005000000000000002800000000000000" +
	"010000006400000000000000e8030000000000000000000000000000" +
	"000501286403b06287ba"

func sample() []byte {
	var builder batch.Builder
	for _, message := range []string{"buy", "", "sell"} {
		builder.Add([]byte(message))
	}
	b := builder.Finish(0, 0)
	b.Stamp(batch.Header{First: 100, Span: 2, Tag: 7, Time: 1000, Producer: 5, Sequence: 40, StartsSegment: true})
	var state State
	state.Add(b, 103, 0)
	return state.Encode()
}

func TestGoldenBytes(t *testing.T) {
	if got := hex.EncodeToString(sample()); got != golden {
		t.Errorf("the file is now %s", got)
	}
	if state, err := Decode(sample()); err != nil || !bytes.Equal(state.Encode(), sample()) {
		t.Errorf("read %+v, %v", state, err)
	}
}

func TestEveryFlipAndCutIsNoticed(t *testing.T) {
	for offset := range sample() {
		file := sample()
		_, cut := Decode(file[:offset])
		file[offset] ^= 1
		if _, flipped := Decode(file); cut == nil || flipped == nil {
			t.Errorf("at %d: cut %v, flipped %v", offset, cut, flipped)
		}
	}
}

func FuzzIndexFile(f *testing.F) {
	f.Add(sample()[:len(sample())-4])
	f.Add(sample()[:fixedSize])
	f.Fuzz(func(t *testing.T, data []byte) {
		state, err := Decode(le.AppendUint32(slices.Clip(data), crc32.Checksum(data, castagnoli)))
		if err != nil {
			return
		}
		if again, err := Decode(state.Encode()); err != nil || !reflect.DeepEqual(again, state) {
			t.Errorf("a second round gives %+v, %v", again, err)
		}
	})
}
