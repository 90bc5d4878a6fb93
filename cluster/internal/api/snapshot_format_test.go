package api

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

func TestSnapshotGoldenBytes(t *testing.T) {
	const golden = "5444534e0153" + "0700000000000000" + "0201000000000000" + "0900000000000000" + "0300000000000000" +
		"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	want := Seal{7, catalog.Cursor{Position: 258, Span: 9}, 3, sha256.Sum256([]byte("abc"))}
	encoded := want.Encode()
	if got := hex.EncodeToString(encoded); got != golden {
		t.Fatalf("the seal is %s", got)
	}
	if _, got, err := ParseSnapshotPart(1, encoded); err != nil || *got != want {
		t.Fatalf("it reads as %+v, %v", got, err)
	}
	if state, sealed, err := ParseSnapshotPart(1, []byte("TDSN\x01Cabc")); err != nil || sealed != nil || string(state) != "abc" || string(ChunkHeader()) != "TDSN\x01C" {
		t.Fatalf("a chunk reads as %q, %v, %v", state, sealed, err)
	}
	for length := range len(encoded) {
		if _, _, err := ParseSnapshotPart(1, encoded[:length]); !errors.Is(err, fault.Damaged) {
			t.Fatalf("%d bytes of a seal: %v", length, err)
		}
	}
	if _, _, err := ParseSnapshotPart(1, []byte("TDSN\x02Cabc")); !errors.Is(err, fault.NewerFormat) {
		t.Fatalf("a later version: %v", err)
	}
}

func FuzzSnapshotPart(f *testing.F) {
	f.Add(Seal{Recording: 7, Size: 3}.Encode())
	f.Add(append(ChunkHeader(), "abc"...))
	f.Add([]byte(SnapshotChannel(7, "book/eur")))
	f.Fuzz(func(t *testing.T, message []byte) {
		state, seal, err := ParseSnapshotPart(1, message)
		again := append(ChunkHeader(), state...)
		if seal != nil {
			again = seal.Encode()
		}
		if err == nil && !bytes.Equal(again, message) {
			t.Errorf("%q is written again as %q", message, again)
		}
		subject, name, _ := ParseSnapshotChannel(string(message))
		if id, same, _ := ParseSnapshotChannel(SnapshotChannel(subject, name)); id != subject || same != name {
			t.Errorf("the channel %q reads back as %d and %q", message, id, same)
		}
	})
}
