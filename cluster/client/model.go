package client

import "github.com/tapedeck/tapedeck/cluster/model"

type (
	// Position is a message's number in its recording, from 0. Ranges are half-open.
	Position = model.Position
	// Sequence is a message's number among its producer's, from 0.
	Sequence = model.Sequence
	// Cursor is a position in one history of a recording. A reader that resumes from a cursor gets
	// an error if that history has since been truncated or lost.
	Cursor = model.Cursor
	// RecordingID numbers recordings from 1.
	RecordingID = model.RecordingID
	// StreamID tells apart recordings that share a channel. clusterctl uses 1 unless told otherwise.
	StreamID = model.StreamID
	// Range is the positions from First up to End.
	Range = model.Range
	// SyncLevel is 0 for the page cache, 1 for fdatasync and 2 for fsync, before each acknowledgement.
	SyncLevel = model.SyncLevel
	// RecordingState is where a recording is in its life.
	RecordingState = model.RecordingState
	// Recording describes one recording at one moment.
	Recording = model.Recording
	// PossibleLoss notes that acknowledged messages may have been lost from Position on, and that the
	// recording went on from there regardless.
	PossibleLoss = model.PossibleLoss
	// Retention limits a recording by size or by age. A zero field sets no limit.
	Retention = model.Retention
	// Lease is what a replication has on its source. It keeps messages from retention, from Position on,
	// until it lapses. Release removes one by its name.
	Lease = model.Lease
	// Segment is one file of a recording. Sealed segments are the same bytes on every member.
	Segment = model.Segment
	// Message is one committed message.
	Message = model.Message
	// ReplicationState is running, synced, stopped or failed. Package catalog has the constants.
	ReplicationState = model.ReplicationState
	// Replication describes the newest copy from another cluster into a recording.
	Replication = model.Replication
	// Health sums up a cluster.
	Health = model.Health
	// Role is a member's part in Raft.
	Role = model.Role
	// MemberState says whether a member can be relied on.
	MemberState = model.MemberState
	// Status is a cluster's state, as its members gave it when asked.
	Status = model.Status
	// Member is one member's state. A member that is down has only the fields up to State.
	Member = model.Member
	// CatchUp is the progress of a member's replay from a peer.
	CatchUp = model.CatchUp
	// EventNumber counts a cluster's events from 1, without gaps.
	EventNumber = model.EventNumber
	// EventKind says what happened. It is EventProgress or one of package catalog's kinds, and later
	// releases may add more.
	EventKind = model.EventKind
	// Event is something that happened to a recording.
	Event = model.Event
	// ReplayID names a replay: a number for one to a subscription, and otherwise the member that serves
	// it and a number. A reader that moves to another member gets a new one.
	ReplayID = model.ReplayID
	// Replay describes a replay that is running, or that waits for its receiver.
	Replay = model.Replay
	// Producer describes a connected publisher.
	Producer = model.Producer
	// Verification is the result of checking one recording on every member.
	Verification = model.Verification
	// Snapshot describes a consumer's state as of a place in a recording.
	Snapshot = model.Snapshot
)

// The values of the types above.
const (
	RecordingActive  = model.RecordingActive
	RecordingStopped = model.RecordingStopped
	RecordingBlocked = model.RecordingBlocked
	Healthy          = model.Healthy
	Degraded         = model.Degraded
	Unavailable      = model.Unavailable
	RoleLeader       = model.RoleLeader
	RoleFollower     = model.RoleFollower
	RoleLearner      = model.RoleLearner
	MemberLive       = model.MemberLive
	MemberReplaying  = model.MemberReplaying
	MemberSuspect    = model.MemberSuspect
	MemberDown       = model.MemberDown
	EventProgress    = model.EventProgress
)
