// Package crc32c computes the same CRC-32C as hash/crc32, but faster for long inputs on processors with AVX-512.
// Every byte that is recorded is checksummed by its producer and by each member, so this shows in throughput.
package crc32c

import "hash/crc32"

var table = crc32.MakeTable(crc32.Castagnoli)

// Checksum returns the CRC-32C of data.
func Checksum(data []byte) uint32 {
	sum, rest := checksumFront(data)
	return crc32.Update(sum, table, rest)
}
