package api

import (
	"cmp"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// The paths of backups.
const (
	BackupPath       = "/v1/backup"
	ForgetBackupPath = "/v1/backup/forget"

	UploadPath      = PeerPrefix + "upload"
	SeeStorePath    = PeerPrefix + "see-store"
	ObjectIndexPath = PeerPrefix + "object-index"
)

// BackUp is the body for BackupPath.
type BackUp struct {
	// InTurns asks for an answer within a second, finished or not. Ticket is then the one from the turn before.
	InTurns bool         `json:"in_turns,omitempty"`
	Ticket  BackupTicket `json:"ticket,omitzero"`
}

// BackupTicket is a request's place in one leader's queue. Any other leader takes the request for a new one.
type BackupTicket struct {
	Epoch  catalog.Index `json:"epoch"`
	Number uint64        `json:"number"`
}

// BackedUp answers BackUp. Unless Pending is nil, the backup is an earlier one.
type BackedUp struct {
	model.Backup
	Pending *PendingBackup `json:"pending,omitempty"`
}

// PendingBackup is a backup that is not finished.
type PendingBackup struct {
	Ticket BackupTicket `json:"ticket"`
	model.BackupProgress
	// Stalled is for how long the leader has got no further, and Failure is why, if it knows.
	Stalled time.Duration `json:"stalled_ns,omitempty"`
	Failure string        `json:"failure,omitempty"`
}

// ErrStalled is for a caller that has waited for so long, and gives up.
func (p *PendingBackup) ErrStalled(waited time.Duration) error {
	return fault.New(fault.Unavailable, "the backup has made no progress for %v: %s; the cluster keeps trying",
		waited, cmp.Or(p.Failure, "the cold store does not answer"))
}

// OrderUpload is the body for UploadPath. The leader repeats it until the upload is done, and the member gives the
// upload up if it stops.
type OrderUpload struct {
	AsOf
	Marker string `json:"marker"`
	// Object has all that makes its key. The leader vouches that its messages are committed.
	Object catalog.Object `json:"object"`
}

// Uploading answers OrderUpload.
type Uploading struct {
	// Reached is the position up to which the messages are sent, and Work a count that rises while anything moves.
	Reached batch.Position `json:"reached"`
	Work    int64          `json:"work"`
	// Done is set once the object has been read back.
	Done *catalog.Upload `json:"done,omitempty"`
}

// SeeStore is the body for SeeStorePath. It is refused unless the member finds these objects in its cold store.
type SeeStore struct {
	Keys []string `json:"keys"`
}

// ColdReport is what a member that has a cold store says of it.
type ColdReport struct {
	URL string `json:"url"`
	// Trouble goes after the member's name in a sentence.
	Trouble string `json:"trouble,omitempty"`

	// Only a leader has these. Covers is zero until it has finished a backup, which it has Tried for so long.
	Covers  batch.Time    `json:"covers,omitempty"`
	Tried   time.Duration `json:"tried,omitempty"`
	Every   time.Duration `json:"every,omitempty"`
	Now     batch.Time    `json:"now,omitempty"`
	Failure string        `json:"failure,omitempty"`
	Collection
}

// Collection is what the last look at all of a cluster's objects has found.
type Collection struct {
	Locked int `json:"locked,omitempty"`
	// Lost counts the objects that are missing from the store, and whose messages no member has. FirstLost is a key.
	Lost      int    `json:"lost,omitempty"`
	FirstLost string `json:"first_lost,omitempty"`
	// Unfinished says why the look has failed, if it has.
	Unfinished string `json:"unfinished,omitempty"`
}
