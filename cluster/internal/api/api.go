// Package api is the control API's paths and request bodies, shared by members and the Go client.
// It also has the bodies of the calls between members. The answers that users see are in package model.
package api

import (
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// The paths that clients use.
const (
	HelloPath      = "/v1/hello"
	StatusPath     = "/v1/status"
	RecordingsPath = "/v1/recordings"
	RecordingPath  = RecordingsPath + "/{id}"
	StopPath       = RecordingPath + "/stop"
	ExtendPath     = RecordingPath + "/extend"
	TruncatePath   = RecordingPath + "/truncate"
	PurgePath      = RecordingPath + "/purge"
	ClaimPath      = RecordingPath + "/claim"
	VerifyPath     = RecordingPath + "/verify"
	VerifyManyPath = "/v1/verify"
	RenamePath     = RecordingPath + "/rename"
	ExposePath     = RecordingPath + "/aeron/expose"
	RetentionPath  = RecordingPath + "/retention"
	SetHoldPath    = RecordingPath + "/holds/set"
	ReleasePath    = RecordingPath + "/holds/release"
	LeasePath      = RecordingPath + "/holds/lease"
	PositionPath   = RecordingPath + "/position"

	ReleaseProducerPath  = RecordingPath + "/producers/release"
	ProducerReleasedPath = RecordingPath + "/producers/released"
	FingerprintsPath     = RecordingPath + "/producers/fingerprints"

	SegmentsPath       = RecordingPath + "/segments"
	DetachPath         = SegmentsPath + "/detach"
	PurgeSegmentsPath  = SegmentsPath + "/purge"
	DeleteDetachedPath = SegmentsPath + "/delete-detached"
	AttachPath         = SegmentsPath + "/attach"
	MigratePath        = SegmentsPath + "/migrate"

	SuccessorPath     = "/v1/leader/successor"
	TransferPath      = "/v1/leader/transfer"
	PreferPath        = "/v1/leader/prefer"
	ClearPreferPath   = PreferPath + "/clear"
	RemoveMemberPath  = "/v1/members/remove"
	ReplaceMemberPath = "/v1/members/replace"
	AcceptLossPath    = "/v1/recover/accept-loss"
	RevokePath        = "/v1/certificates/revoke"

	PublishPath = "/v1/streams/publish"
	ReplayPath  = "/v1/streams/replay"
)

// The paths that members use with each other to move segments.
const (
	StagePath       = PeerPrefix + "stage"
	StagedPath      = PeerPrefix + "staged/{id}"
	PrepareMovePath = PeerPrefix + "prepare-move"
)

// For fills a path's recording id in.
func For(path string, id catalog.RecordingID) string {
	return strings.Replace(path, "{id}", strconv.FormatUint(uint64(id), 10), 1)
}

// Hello is what a member knows of its cluster, without asking anyone. With "?after=TERM" it waits
// a moment for a leader of a later term.
type Hello struct {
	Cluster catalog.ClusterID `json:"cluster_id"` // empty until the member belongs to one
	Member  catalog.MemberID  `json:"member"`
	Term    raftstate.Term    `json:"term"`
	Leader  catalog.MemberID  `json:"leader,omitempty"`
	Members raftstate.Servers `json:"members"`
	// MaxFormat is the newest cluster format that the member agrees to. A release that reads only format 1 sends none.
	MaxFormat catalog.Format `json:"max_format,omitempty"`
	// Process is random for each start, and so tells a member from a copy of it.
	Process string `json:"process,omitempty"`
	// Site is the cluster's standing in this member's catalog. It is zero until the member has started.
	Site catalog.Standing `json:"site,omitzero"`
}

// Once is part of every request that changes the catalog. Repeating the request with the same id
// has no further effect.
type Once struct {
	Request catalog.RequestID `json:"request,omitempty"`
}

// RequestID returns the id, which is empty if the request has none.
func (o Once) RequestID() catalog.RequestID { return o.Request }

// NewOnce returns a fresh request id.
func NewOnce() Once { return Once{catalog.RequestID(rand.Text())} }

// None is an empty body.
type None struct{}

// Start is the body for RecordingsPath.
type Start struct {
	Once
	Channel string `json:"channel"`
	// Without a stream it is the default one. Without a level it is that of the stream's last recording.
	Stream      *catalog.StreamID  `json:"stream,omitempty"`
	SyncLevel   *catalog.SyncLevel `json:"sync_level,omitempty"`
	SegmentSize int64              `json:"segment_size,omitempty"`
	Exclusive   bool               `json:"exclusive,omitempty"`
	Producer    string             `json:"producer,omitempty"`
	Unique      bool               `json:"unique,omitempty"`
	Start       batch.Position     `json:"start,omitempty"`
	// Aeron makes it a recording of Aeron frames with this descriptor.
	Aeron *model.Aeron `json:"aeron,omitempty"`
}

// At is the body of an operation that takes a position.
type At struct {
	Once
	Position *batch.Position `json:"position"`
}

// Attaching answers AttachPath. While it is unfinished, nothing has changed and the same request
// carries on.
type Attaching struct {
	Recording  model.Recording `json:"recording"`
	Unfinished bool            `json:"unfinished,omitempty"`
}

// Migrate is the body for MigratePath, whose recording is the destination.
type Migrate struct {
	Once
	Source catalog.RecordingID `json:"source"`
}

// Rename is the body for RenamePath.
type Rename struct {
	Once
	Channel string `json:"channel"`
}

// Retain is the body for RetentionPath.
type Retain struct {
	Once
	catalog.Retention
}

// Hold is the body for SetHoldPath and, without a position, for ReleasePath.
type Hold struct {
	At
	Name string `json:"name"`
}

// Lease is the body for LeasePath. Without a position it ends the caller's lease of that name.
type Lease struct {
	At
	Name string `json:"name"`
}

// Leased answers it.
type Leased struct {
	Lasts time.Duration `json:"lasts_ns"`
}

// Revoke is the body for RevokePath.
type Revoke struct {
	Once
	// Certificate is in PEM.
	Certificate string `json:"certificate"`
}

// Located answers PositionPath, which takes "?time=" in RFC 3339.
type Located struct {
	// Position is that of the first message stamped at or after the time, or else the end.
	Position batch.Position `json:"position"`
	// Final means that no message still to come will be stamped before the time.
	Final bool `json:"final"`
}

// Claim is the body for ClaimPath and ReleaseProducerPath.
type Claim struct {
	Once
	Name string `json:"name"`
	// Frames says that the claimant writes Aeron frames.
	Frames bool `json:"frames,omitempty"`
}

// Claimed answers ClaimPath.
type Claimed struct {
	catalog.Claim
	Next batch.Sequence `json:"next"`
	// AsOf is the history that Next was counted in.
	AsOf catalog.Cursor `json:"as_of"`
	// Since is a position below which the name has stored nothing.
	Since batch.Position `json:"since,omitempty"`
}

// Released answers ProducerReleasedPath.
type Released struct {
	Released bool `json:"released"`
}

// Fingerprints answers FingerprintsPath.
type Fingerprints struct {
	Fingerprints []byte `json:"fingerprints,omitempty"`
}

// Named is the body of an operation on a member.
type Named struct {
	Once
	Name string `json:"name,omitempty"`
	// With names the member that takes the seat, for ReplaceMemberPath.
	With string `json:"with,omitempty"`
}

// Prefer is the body for PreferPath.
type Prefer struct {
	Once
	Name string `json:"name"`
}

// Verify is the body for VerifyPath, which checks a bounded stretch from a position on.
type Verify struct {
	From  batch.Position `json:"from"`
	Until batch.Position `json:"until"`
}

// Verified answers it.
type Verified struct {
	Next     batch.Position `json:"next"`
	Bytes    int64          `json:"bytes"`
	Repaired []string       `json:"repaired,omitempty"`
	Problems []string       `json:"problems,omitempty"`
	// Purged means that the whole recording is gone. It comes only from VerifyManyPath.
	Purged bool `json:"purged,omitempty"`
}

// VerifyMany is the body for VerifyManyPath, whose answer is a Verified for each of the first so many stretches.
type VerifyMany struct {
	Stretches []Stretch `json:"stretches"`
}

// MaxStretches bounds a VerifyMany.
const MaxStretches = 1000

// Stretch is a range of one recording.
type Stretch struct {
	Recording catalog.RecordingID `json:"recording"`
	From      batch.Position      `json:"from"`
	Until     batch.Position      `json:"until"`
}

// AppendsRefused is the problem in a status whose voters with room on their disks are no majority.
const AppendsRefused = "appends are refused until more members have room on their disks; reads and purges go on"

// TermParameter, in a change's query, names the only Raft term in which it may take effect.
const TermParameter = "term"
