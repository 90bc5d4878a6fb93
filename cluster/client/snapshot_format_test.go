package client

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
)

func TestSnapshotGoldenBytes(t *testing.T) {
	const golden = "5444534e0153" + "0700000000000000" + "0201000000000000" + "0900000000000000" + "0300000000000000" +
		"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	want := seal{7, Cursor{Position: 258, Span: 9}, 3, sha256.Sum256([]byte("abc"))}
	encoded := want.encode()
	if got := hex.EncodeToString(encoded); got != golden {
		t.Fatalf("the seal is %s", got)
	}
	if _, got, err := parsePart(1, encoded); err != nil || *got != want {
		t.Fatalf("it reads as %+v, %v", got, err)
	}
	if state, sealed, err := parsePart(1, []byte("TDSN\x01Cabc")); err != nil || sealed != nil || string(state) != "abc" || string(partHeader(chunkKind)) != "TDSN\x01C" {
		t.Fatalf("a chunk reads as %q, %v, %v", state, sealed, err)
	}
	for length := range len(encoded) {
		if _, _, err := parsePart(1, encoded[:length]); !errors.Is(err, ErrDamaged) {
			t.Fatalf("%d bytes of a seal: %v", length, err)
		}
	}
	if _, _, err := parsePart(1, []byte("TDSN\x02Cabc")); !errors.Is(err, fault.NewerFormat) {
		t.Fatalf("a later version: %v", err)
	}
}
