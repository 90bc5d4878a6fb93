package crc32c

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return data
}

func TestEveryLengthAndAlignmentAgreesWithTheStandardLibrary(t *testing.T) {
	data := randomBytes(1 << 20)
	check := func(part []byte) {
		if got, want := Checksum(part), crc32.Checksum(part, table); got != want {
			t.Fatalf("%d bytes: got %08x, want %08x", len(part), got, want)
		}
	}
	for length := range 10_000 {
		check(data[length%67:][:length])
	}
	check(data)
	check(data[1:])
	check(make([]byte, 1<<16))
}

func TestEveryFlippedBitShows(t *testing.T) {
	data := randomBytes(5000)
	sound := Checksum(data)
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		if Checksum(data) == sound {
			t.Fatalf("bit %d does not count", bit)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
}

func TestAChecksumAllocatesNothing(t *testing.T) {
	data := randomBytes(1 << 16)
	if allocations := testing.AllocsPerRun(10, func() { Checksum(data) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkChecksum(b *testing.B) {
	data := randomBytes(256<<10 + 8)[8:]
	for name, checksum := range map[string]func([]byte) uint32{
		"this":     Checksum,
		"standard": func(data []byte) uint32 { return crc32.Checksum(data, table) },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				checksum(data)
			}
		})
	}
}
