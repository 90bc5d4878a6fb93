package api

import (
	"bytes"
	"encoding/binary"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// SealedPosition returns the position that a snapshot reflects, if a message is the seal that ends one.
func SealedPosition(message []byte) (position batch.Position, sealed bool) {
	body, sealed := bytes.CutPrefix(message, []byte("TDSN\x01S"))
	if !sealed || len(body) < 16 {
		return 0, false
	}
	return batch.Position(binary.LittleEndian.Uint64(body[8:])), true
}
