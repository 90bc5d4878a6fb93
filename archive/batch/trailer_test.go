package batch

import (
	"bytes"
	"encoding/hex"
	"errors"
	"testing"
)

// sampleWithTrailer is sample in version 2.
func sampleWithTrailer() Batch {
	var builder Builder
	for _, message := range []string{"buy", "", "sell"} {
		builder.Add([]byte(message))
	}
	b := builder.FinishWithTrailer(0, 0, []byte("notes"))
	b.Stamp(sample().Header())
	return b
}

func TestATrailerIsCheckedAndHiddenAndSurvivesAStamp(t *testing.T) {
	b, rest, err := Next(sampleWithTrailer())
	if err != nil || len(rest) > 0 || b[6] != 2 || string(b.Trailer()) != "notes" {
		t.Fatalf("got %x, %v", b, err)
	}
	if got, want := hex.EncodeToString(b[HeaderSize:]), "03627579000473656c6c"+"6e6f746573"+"0500000054"; got != want {
		t.Errorf("the body is now %s", got)
	}
	if largest, err := b.Largest(); largest != 4 || err != nil || !bytes.Equal(b.Body(), sample().Body()) {
		t.Errorf("the messages are %x, the largest of %d bytes, %v", b.Body(), largest, err)
	}
	b[len(b)-TrailerOverhead-1] ^= 1
	if _, _, err := Next(b); !errors.Is(err, ErrDamaged) {
		t.Errorf("a flipped bit in the trailer: %v", err)
	}
	if sample().HasTrailer() || sample().Trailer() != nil {
		t.Error("a plain batch has a trailer")
	}
}

func TestAReusedBufferDoesNotKeepItsVersion(t *testing.T) {
	var builder Builder
	builder.Reset(sampleWithTrailer())
	builder.Add([]byte("plain"))
	if b := builder.Finish(0, 0); b.HasTrailer() {
		t.Errorf("got %x", b)
	}
}

func TestAppendPlainGivesTheBatchThatTheMessagesAloneMake(t *testing.T) {
	mixed := bytes.Join([][]byte{sampleWithTrailer(), sample(), sampleWithTrailer()}, nil)
	if got := AppendPlain(nil, mixed); !bytes.Equal(got, bytes.Repeat(sample(), 3)) {
		t.Errorf("got %x", got)
	}
}

func TestAMalformedEndIsDamage(t *testing.T) {
	for what, fromEnd := range map[string]int{"mark": 1, "huge length": 2, "length": TrailerOverhead} {
		b := sampleWithTrailer()
		b[len(b)-fromEnd]++
		if _, err := b.Largest(); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: %v", what, err)
		}
	}
}
