//go:build !linux

package cluster

func allocate(string, int64) error { return nil }
