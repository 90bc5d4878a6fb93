//go:build !linux

package vfs

func (f osFile) WriteAll(offset int64, parts ...[]byte) error { return f.writeEach(offset, parts) }
func (f osFile) SyncData() error                              { return f.Sync() }
func (f osFile) Writeback(_, _ int64) error                   { return nil }
func (f osFile) dropCache() error                             { return nil }
