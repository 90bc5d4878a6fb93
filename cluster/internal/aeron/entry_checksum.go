package aeron

import (
	"bytes"
	"hash/crc32"
	"slices"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// entryCheck is what the checksum of a catalog entry says about it.
type entryCheck int

const (
	entryUnchecked entryCheck = iota // it has no checksum
	entrySound                       // every field is as Aeron wrote it
	entryRecovered                   // every field is, except perhaps the stop position and time
	entryMismatch                    // no known algorithm explains the checksum
)

// checkEntry verifies a descriptor, of which the first used bytes hold its fields and their alignment.
func checkEntry(checksum uint32, descriptor []byte, used int64) entryCheck {
	if checksum == 0 {
		return entryUnchecked
	}
	// When a new channel makes an entry shorter, Aeron keeps its length but sums only the part in use.
	matches := func(data []byte) bool {
		return hasChecksum(data, checksum) || hasChecksum(data[:used], checksum)
	}
	if matches(descriptor) {
		return entrySound
	}
	// After a crash Aeron fills in the stop position and time, and leaves the checksum from when both were -1.
	beforeRecovery := slices.Clone(descriptor)
	minusOne := bytes.Repeat([]byte{0xff}, 8)
	copy(beforeRecovery[stopTimeAt:], minusOne)
	copy(beforeRecovery[stopAt:], minusOne)
	if matches(beforeRecovery) {
		return entryRecovered
	}
	return entryMismatch
}

func hasChecksum(data []byte, checksum uint32) bool {
	return slices.ContainsFunc(algorithms[:], func(table *crc32.Table) bool {
		return crc32.Checksum(data, table) == checksum
	})
}

func (r *recording) entryFailsChecksum() error {
	return fault.New(fault.Damaged, "%s is damaged: the entry of recording %d fails its checksum as CRC-32 and as "+
		"CRC-32C; restore the file, or add --ignore-checksums if Aeron used another algorithm or changed the "+
		"recording while its checksums were off", catalogFile, r.id)
}
