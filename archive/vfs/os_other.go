//go:build !linux

package vfs

import "golang.org/x/sys/unix"

func blockSize(stat *unix.Statfs_t) int64 { return int64(stat.Bsize) }

func (osFS) Allocate(string, int64) error { return nil }

func (f osFile) WriteAll(offset int64, parts ...[]byte) error { return f.writeEach(offset, parts) }
func (f osFile) SyncData() error                              { return f.Sync() }
func (f osFile) Writeback(_, _ int64) error                   { return nil }
func (f osFile) dropCache() error                             { return nil }
