// Package archive records messages in one directory, inside the calling process. It has no network
// and no replication: for those, run a cluster and use package cluster/client.
//
// [Open] locks a directory and returns an [Archive]. [Archive.Start] gives the recording of a channel,
// [Archive.Append] adds messages to it, and [Archive.Replay] reads them from any position, or follows
// them as they arrive.
//
// # Durability
//
// Append returns once its messages are held at the recording's sync level: in the page cache at
// [catalog.SyncNone], which is the default, and on disk at [catalog.SyncData] and [catalog.SyncAll].
// If a crash may have lost any of them, the next Open fails with [fault.Blocked] until it is given
// [Options.AcceptLoss].
//
// # Errors
//
// Test for a kind with errors.Is(err, fault.Stopped), and reach a position with errors.As and
// [*fault.Error]. After [fault.OutcomeUnknown] a change may have been made.
//
// # What is promised
//
// Later releases keep every name of this package, and the values that it uses with their constants:
// RecordingID, StreamID, SyncLevel and Cursor of package catalog, Position and SpanID of package batch,
// and Error and Code of package fault. Any other name in a package below this one may change.
package archive
