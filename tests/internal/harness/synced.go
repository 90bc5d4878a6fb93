package harness

// SyncedSize is how much of a segment its index file vouches for.
func SyncedSize(segment string) int64 { return syncedSize(segment) }
