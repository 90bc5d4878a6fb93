package plane

import "golang.org/x/sys/unix"

// blockSize is the unit of the block counts. Bsize is only a hint for transfers, and some filesystems
// make it far larger.
func blockSize(stat *unix.Statfs_t) int64 { return int64(stat.Frsize) } //nolint:unconvert // 32 bits on some machines
