package client

import (
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/replay"
)

// Places and names.
type (
	// Position is a message's number in its recording, from 0. Ranges are half-open.
	Position = model.Position
	// Sequence is a message's number among its producer's, from 0.
	Sequence = model.Sequence
	// Cursor is a position in one history of a recording. A reader that resumes from a cursor gets
	// an error if that history has since been truncated or lost.
	Cursor = model.Cursor
	// SpanID names one leader's stretch of a recording, in a Cursor. Keep all of its 64 bits.
	SpanID = model.SpanID
	// Range is the positions from First up to End.
	Range = model.Range
	// RecordingID numbers recordings from 1.
	RecordingID = model.RecordingID
	// StreamID tells apart recordings that share a channel. clusterctl uses 1 unless told otherwise.
	StreamID = model.StreamID
)

// DefaultStream is the stream that clusterctl and HTTP use unless they are given another.
const DefaultStream = catalog.DefaultStream

// Unbounded is the Reader.End of a replay that follows without an end.
const Unbounded = catalog.Unbounded

// Recordings and what they hold. Package model lists the fields of each.
type (
	// Recording describes one recording at one moment.
	Recording = model.Recording
	// RecordingState is where a recording is in its life.
	RecordingState = model.RecordingState
	// SyncLevel is 0 for the page cache, 1 for fdatasync and 2 for fsync, before each acknowledgement.
	SyncLevel = model.SyncLevel
	// Message is one committed message.
	Message = model.Message
	// PossibleLoss notes that acknowledged messages may have been lost from Position on, and that the
	// recording went on from there regardless.
	PossibleLoss = model.PossibleLoss
	// Aeron is a recording as Aeron clients see it.
	Aeron = model.Aeron
	// AeronSubscription is an Aeron client's request to record a channel.
	AeronSubscription = model.AeronSubscription
	// Geometry is how an Aeron stream is cut into frames.
	Geometry = catalog.Geometry
	// SessionID tells apart the Aeron publishers of one channel and stream.
	SessionID = catalog.SessionID
	// SubscriptionID names an Aeron recording subscription.
	SubscriptionID = catalog.SubscriptionID
	// BytePosition is a position as Aeron counts them: an offset in a stream of frames.
	BytePosition = model.BytePosition
	// Retention limits a recording by size or by age. A zero field sets no limit.
	Retention = model.Retention
	// Lease is what a replication has on its source. It keeps messages from retention, from Position on,
	// until it lapses. Release removes one by its name.
	Lease = model.Lease
	// Segment is one file of a recording. Sealed segments are the same bytes on every member.
	Segment = model.Segment
	// Snapshot describes a consumer's state as of a place in a recording.
	Snapshot = model.Snapshot
	// Verification is the result of checking one recording on every member.
	Verification = model.Verification
	// Replication describes the newest copy from another cluster into a recording.
	Replication = model.Replication
	// ReplicationState says whether a copy goes on, or how it ended.
	ReplicationState = model.ReplicationState
)

// The states of a recording.
const (
	RecordingActive  = model.RecordingActive
	RecordingStopped = model.RecordingStopped
	RecordingBlocked = model.RecordingBlocked
)

// The sync levels, which say how far a message has gone on a majority when it is acknowledged.
const (
	SyncNone = catalog.SyncNone // the page cache
	SyncData = catalog.SyncData // fdatasync
	SyncAll  = catalog.SyncAll  // fsync
)

// The states of a replication.
const (
	ReplicationRunning = catalog.ReplicationRunning
	ReplicationSynced  = catalog.ReplicationSynced  // all that was asked for is copied
	ReplicationStopped = catalog.ReplicationStopped // by a user
	ReplicationFailed  = catalog.ReplicationFailed
	ReplicationRolled  = catalog.ReplicationRolled // it has moved to the next day
)

// The cluster and those who use it. Package model lists the fields of each.
type (
	// Status is a cluster's state, as its members gave it when asked.
	Status = model.Status
	// Health sums up a cluster.
	Health = model.Health
	// Preference says which member should lead.
	Preference = model.Preference
	// Member is one member's state. A member that is down has only the fields up to State.
	Member = model.Member
	// Role is a member's part in Raft.
	Role = model.Role
	// MemberState says whether a member can be relied on.
	MemberState = model.MemberState
	// CatchUp is the progress of a member's replay from a peer.
	CatchUp = model.CatchUp
	// Pacing says that the leader slows its busiest producers, so that a member can catch up.
	Pacing = model.Pacing
	// ClusterID is a random value made when a cluster is founded.
	ClusterID = model.ClusterID
	// MemberID is a member's name, a dot, and a random value made with its data directory.
	MemberID = model.MemberID
	// Index is a place in the log of changes to the catalog. An epoch has the index that opened it.
	Index = model.Index
	// Format is the version of what a cluster's members store and say to each other.
	Format = model.Format
	// Replay describes a replay that is running, or that waits for its receiver.
	Replay = model.Replay
	// ReplayID names a replay: a number for one to a subscription, and otherwise the member that serves
	// it and a number. A reader that moves to another member gets a new one.
	ReplayID = model.ReplayID
	// Producer describes a connected publisher.
	Producer = model.Producer
)

// The values of Health.
const (
	Healthy     = model.Healthy     // every voter is up, trusted and live, and nothing needs an operator
	Degraded    = model.Degraded    // it takes appends, with less to spare or with a problem to mend
	Unavailable = model.Unavailable // it has no leader, or a recording has not started
)

// The roles of a member.
const (
	RoleLeader   = model.RoleLeader
	RoleFollower = model.RoleFollower
	RoleLearner  = model.RoleLearner
)

// The states of a member.
const (
	MemberLive      = model.MemberLive
	MemberReplaying = model.MemberReplaying
	MemberSlow      = model.MemberSlow
	MemberSuspect   = model.MemberSuspect
	MemberDown      = model.MemberDown
)

// The formats of a cluster.
const (
	Format1 = catalog.Format1
	Format2 = catalog.Format2
)

// Events.
type (
	// Event is something that happened to a recording.
	Event = model.Event
	// EventKind says what happened. Later releases may add kinds.
	EventKind = model.EventKind
	// EventNumber counts a cluster's events from 1, without gaps.
	EventNumber = model.EventNumber
)

// The kinds of event, each with what the event's Position is.
const (
	EventProgress          = model.EventProgress  // the commit position; this kind has no number
	EventStarted           = catalog.EventStarted // the first position
	EventStopped           = catalog.EventStopped // the stop position
	EventRolled            = catalog.EventRolled
	EventExtended          = catalog.EventExtended        // where it goes on
	EventTruncated         = catalog.EventTruncated       // the new stop position
	EventLost              = catalog.EventLost            // where a possible loss was accepted, or a loss was found
	EventDeleted           = catalog.EventDeleted         // the stop position
	EventRenamed           = catalog.EventRenamed         // the start
	EventDetached          = catalog.EventDetached        // the new start
	EventSegmentsDeleted   = catalog.EventSegmentsDeleted // below which all is deleted
	EventAttached          = catalog.EventAttached        // the new start
	EventMigrated          = catalog.EventMigrated        // the first that moved; both recordings have one
	EventReplicating       = catalog.EventReplicating     // the copy's end, as for the next three
	EventReplicationLive   = catalog.EventReplicationLive
	EventReplicationSynced = catalog.EventReplicationSynced
	EventReplicationEnded  = catalog.EventReplicationEnded
	EventExposed           = catalog.EventExposed    // the start, as for the next
	EventAeronStart        = catalog.EventAeronStart // Detail has the byte position
	EventSubscribed        = catalog.EventSubscribed // none, as for the next two
	EventUnsubscribed      = catalog.EventUnsubscribed
	EventAeronError        = catalog.EventAeronError      // Detail is what the Aeron client is told
	EventLeaderPreferred   = catalog.EventLeaderPreferred // none, as for the next; Detail names the member
	EventPreferenceCleared = catalog.EventPreferenceCleared
	EventPromoted          = catalog.EventPromoted // none; Detail names the former source
)

// ReaderState says how close a Reader is to the live stream.
type ReaderState = replay.State

// A reader goes through these in order, and starts again when it falls behind or its member fails.
const (
	ReaderReplaying  = replay.Replaying  // reading history
	ReaderCatchingUp = replay.CatchingUp // near enough to the end to attach to the live stream
	ReaderLive       = replay.Live       // getting each message as it is committed
)
