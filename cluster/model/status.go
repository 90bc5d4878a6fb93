package model

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

type (
	// ClusterID is a random value made when a cluster is founded.
	ClusterID = catalog.ClusterID
	// MemberID is a member's name, a dot, and a random value made with its data directory.
	MemberID = catalog.MemberID
	// Index is a place in the log of changes to the catalog. An epoch has the index that opened it.
	Index = catalog.Index
	// Format is the version of what a cluster's members store and say to each other.
	Format = catalog.Format
	// Health sums up a cluster.
	Health string
	// Role is a member's part in Raft.
	Role string
	// MemberState says whether a member can be relied on.
	MemberState string
)

// The values of Health, Role and MemberState.
const (
	Healthy     Health = "healthy"     // every voter is up, trusted and live, and nothing needs an operator
	Degraded    Health = "degraded"    // it takes appends, with less to spare or with a problem to mend
	Unavailable Health = "unavailable" // it has no leader, or a recording has not started

	RoleLeader   Role = "leader"
	RoleFollower Role = "follower"
	RoleLearner  Role = "learner"

	MemberLive      MemberState = "live"
	MemberReplaying MemberState = "replaying"
	MemberSlow      MemberState = "slow"
	MemberSuspect   MemberState = "suspect"
	MemberDown      MemberState = "down"
)

// Status is a cluster's state, as its members gave it when asked.
type Status struct {
	ClusterID   ClusterID `json:"cluster_id"`
	Health      Health    `json:"health"`
	Leader      string    `json:"leader"`
	Epoch       Index     `json:"epoch"`
	EpochOpened time.Time `json:"epoch_opened,omitzero"`
	// PreferredLeader is zero if no member is preferred.
	PreferredLeader Preference `json:"preferred_leader,omitzero"`
	// Format is the cluster's format version. It rises to the least MaxFormat of all members.
	Format Format `json:"format,omitempty"`
	// LostEntriesOn names members that have committed catalog changes which the cluster has gone on
	// without. It is degraded until the loss is accepted.
	LostEntriesOn []string `json:"lost_entries_on,omitempty"`
	// CanLose is how many more voters may fail before appends stop.
	CanLose int      `json:"can_lose"`
	Members []Member `json:"members"`
	// Recordings has the active ones, those with a problem, and the stopped ones that no day follows: the newest
	// 100 of those, if there are more than 1,000. UnlistedRecordings counts the others.
	Recordings         []Recording `json:"recordings"`
	UnlistedRecordings int         `json:"unlisted_recordings,omitempty"`
	// Pacing is nil unless producers are being slowed.
	Pacing *Pacing `json:"pacing,omitempty"`
	// Backup is nil unless the cluster has a cold store.
	Backup *BackupStatus `json:"backup,omitempty"`
	// Site is nil unless the cluster is or has a standby, or has been fenced or promoted.
	Site *Site `json:"site,omitempty"`
	// Changing is true during a membership change.
	Changing bool     `json:"changing"`
	Problems []string `json:"problems"`
	// Next is the command most likely to help, if there are problems.
	Next string `json:"next,omitempty"`
}

// Member is one member's state. A member that is down has only the fields up to State.
type Member struct {
	Name    string      `json:"name"`
	ID      MemberID    `json:"id"`
	Address string      `json:"address"`
	Role    Role        `json:"role"`
	State   MemberState `json:"state"`
	// Lag counts the committed messages that the member does not hold.
	Lag *uint64 `json:"lag,omitempty"`
	// Source and CatchUp describe a replay from a peer.
	Source  string   `json:"source,omitempty"`
	CatchUp *CatchUp `json:"catch_up,omitempty"`
	// AnswerMillis is how long the member took to answer.
	AnswerMillis float64 `json:"answer_ms,omitempty"`
	DiskFree     int64   `json:"disk_free_bytes,omitempty"`
	DiskTotal    int64   `json:"disk_total_bytes,omitempty"`
	// CatchUpSent counts the bytes of history that it has sent to other members since it started.
	CatchUpSent int64  `json:"catch_up_sent_bytes,omitempty"`
	Version     string `json:"version,omitempty"`
	MaxFormat   Format `json:"max_format,omitempty"`
	// ClockSkewMillis is how far its clock is ahead of the time that the voters agree on.
	ClockSkewMillis float64 `json:"clock_skew_ms,omitempty"`
	// Aeron is the HOST:PORT at which it serves Aeron Archive clients, if it does.
	Aeron string `json:"aeron,omitempty"`
}

// CatchUp is the progress of a member's replay from a peer.
type CatchUp struct {
	Percent        float64 `json:"percent"`
	BytesPerSecond int64   `json:"bytes_per_s"`
	// GrowthBytesPerSecond is what producers add meanwhile.
	GrowthBytesPerSecond int64 `json:"growth_bytes_per_s,omitempty"`
	// SecondsLeft counts that growth. It is at most a year, which is also what NotGaining comes with.
	SecondsLeft float64 `json:"seconds_left"`
	// NotGaining means that the member takes in no more than producers add, so that no end is in sight.
	NotGaining bool `json:"not_gaining,omitempty"`
}

// Pacing says that the leader slows its busiest producers, so that a member can catch up.
type Pacing struct {
	// For is that member's name.
	For string `json:"for"`
	// BytesPerSecond is what producers may add in all.
	BytesPerSecond int64 `json:"bytes_per_s"`
}
