//go:build !amd64

package crc32c

// checksumFront leaves everything to hash/crc32.
func checksumFront(data []byte) (sum uint32, rest []byte) { return 0, data }
