package crc32c

import "golang.org/x/sys/cpu"

const (
	// blockSize is four 512-bit registers.
	blockSize = 256
	// minFolded is where folding begins to pay.
	minFolded = 4 << 10
)

// VBMI2 came with the first processors whose clocks do not drop for these instructions.
var canFold = cpu.X86.HasSSE42 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512VPCLMULQDQ && cpu.X86.HasAVX512VBMI2

// checksumFront returns the checksum of as much of data as folding takes, and the rest.
func checksumFront(data []byte) (sum uint32, rest []byte) {
	if len(data) < minFolded || !canFold {
		return 0, data
	}
	whole := len(data) - len(data)%blockSize
	return fold(data[:whole]), data[whole:]
}

// fold returns the checksum of two or more whole blocks. It reduces them to one that leaves the same remainder when
// divided by the polynomial, and leaves that one to the processor's CRC instruction.
//
//go:noescape
func fold(blocks []byte) uint32
