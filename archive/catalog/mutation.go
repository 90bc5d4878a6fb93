package catalog

import (
	"math/rand/v2"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// Mutation is one change to the catalog. Exactly one of its operations is set, except that a Stop
// may come with the Note that ends a replication, and Aeron's Trim with a Detach.
type Mutation struct {
	Request RequestID `json:"request,omitempty"`
	// Digest sums up what the request asked for, so that its id cannot pass for another request's.
	Digest string `json:"digest,omitempty"`
	// Caller is who asked, for the members' logs. It is empty for what a leader does by itself.
	Caller string `json:"caller,omitempty"`
	// Authority is set where credentials tell callers apart.
	Authority Authority `json:"authority,omitempty"`
	// Epoch must be the newest, except for OpenEpoch. Whatever a leader computed from its data is
	// void once another has taken over.
	Epoch Index      `json:"epoch"`
	Time  batch.Time `json:"time"`
	// Recording is the subject of the operations from Stop on.
	Recording RecordingID `json:"recording,omitempty"`

	OpenEpoch   *OpenEpoch      `json:"open_epoch,omitempty"`
	StartSpans  []StartSpan     `json:"start_spans,omitempty"`
	BeginChange *Change         `json:"begin_change,omitempty"`
	EndChange   bool            `json:"end_change,omitempty"`
	Create      *Create         `json:"create,omitempty"`
	Delivery    *DeliveryChange `json:"delivery,omitempty"`
	RaiseFormat Format          `json:"raise_format,omitempty"`
	Enrol       *Enrolment      `json:"enrol,omitempty"`
	Revoke      *Revocation     `json:"revoke,omitempty"`
	Prefer      *Prefer         `json:"prefer,omitempty"`
	// ReturnLeader counts a try to return leadership to the preferred member, which it names.
	ReturnLeader string `json:"return_leader,omitempty"`

	// SpanJump comes with OpenEpoch and RaiseFormat, and is added to the catalog's SpanOffset.
	SpanJump batch.SpanID `json:"span_jump,omitempty"`
	// Seated comes with EndChange, and lists the members that are left.
	Seated []MemberID `json:"seated,omitempty"`

	Stop           *Stop     `json:"stop,omitempty"`
	Extend         *Extend   `json:"extend,omitempty"`
	Truncate       *Truncate `json:"truncate,omitempty"`
	Purge          bool      `json:"purge,omitempty"`
	Detach         *Detach   `json:"detach,omitempty"`
	DeleteDetached bool      `json:"delete_detached,omitempty"`
	Claim          string    `json:"claim,omitempty"`
	// Spare comes with Claim. It lists the generations of claims that may be released to make room, best first.
	Spare       []Index `json:"spare,omitempty"`
	ReleaseName string  `json:"release_name,omitempty"`

	Rename  string     `json:"rename,omitempty"`
	Retain  *Retention `json:"retain,omitempty"`
	Hold    *Hold      `json:"hold,omitempty"`
	Release string     `json:"release,omitempty"`
	Attach  *Attach    `json:"attach,omitempty"`
	Migrate *Migrate   `json:"migrate,omitempty"`

	Replicate *Source          `json:"replicate,omitempty"`
	Note      *ReplicationNote `json:"note,omitempty"`

	Lease             *Lease `json:"lease,omitempty"`
	NoteLoss          *Loss  `json:"note_loss,omitempty"`
	AcknowledgeLosses bool   `json:"acknowledge_losses,omitempty"`

	Aeron *AeronChange `json:"aeron,omitempty"`

	Consumer *ConsumerChange `json:"consumer,omitempty"`
	Cold     *ColdChange     `json:"cold,omitempty"`

	Site *SiteChange `json:"site,omitempty"`
	// Copying comes with an Attach that a standby makes because its source has.
	Copying bool `json:"copying,omitempty"`

	Roll  *Roll  `json:"roll,omitempty"`
	Daily *Daily `json:"daily,omitempty"`
	// Expired comes with retention's Purge of a day, which is refused if anything still needs the day.
	Expired bool `json:"expired,omitempty"`
}

// RandomSpanJump returns a value for SpanJump. Its size makes two histories all but certain to differ,
// and leaves room for millions of epochs before an id is too large for a JSON reader's float.
func RandomSpanJump() batch.SpanID { return 1 + batch.SpanID(rand.Uint32()) }

// OpenEpoch fences every span of earlier epochs.
type OpenEpoch struct {
	Leader MemberID   `json:"leader"`
	Voters []MemberID `json:"voters"`
}

// StartSpan resumes an active recording in the newest epoch.
type StartSpan struct {
	Recording RecordingID    `json:"recording"`
	First     batch.Position `json:"first"`
	// After is the last span when First was chosen.
	After batch.SpanID `json:"after"`
	// AcceptLoss notes that acknowledged messages may have lain beyond First, and allows a First
	// below that of the last span.
	AcceptLoss bool `json:"accept_loss,omitempty"`
}

// Create starts a recording. If the channel and stream have an active one, that is the outcome.
type Create struct {
	Channel     string         `json:"channel"`
	Stream      StreamID       `json:"stream"`
	SyncLevel   SyncLevel      `json:"sync_level"`
	SegmentSize int64          `json:"segment_size"`
	Tag         batch.Tag      `json:"tag"`
	Start       batch.Position `json:"start,omitempty"`
	// Producer, if set, is a name that a new recording has claimed from its first moment.
	Producer string `json:"producer,omitempty"`
	// Exclusive refuses an active recording instead.
	Exclusive bool `json:"exclusive,omitempty"`
	// Unique refuses to make a second recording with that Producer, or a second copy of that Source.
	Unique bool `json:"unique,omitempty"`
	// InChannel makes Unique look at that channel alone, for a caller from whom others are hidden. Format 2 adds it.
	InChannel bool `json:"in_channel,omitempty"`
	// MaxActive is the proposer's limit on active recordings, or 0 for none.
	MaxActive int `json:"max_active,omitempty"`
	// Source makes the recording a copy, and implies Exclusive.
	Source *Source `json:"source,omitempty"`
	// Aeron makes it an Aeron recording that begins at Aeron.Joined, and implies Exclusive. If the subscription
	// has an active recording of that session, that is the outcome.
	Aeron *Aeron `json:"aeron,omitempty"`
}

// Stop ends a recording at a position that a majority has synced.
type Stop struct {
	Span batch.SpanID   `json:"span"`
	At   batch.Position `json:"at"`
	// Byte is where the last message ends, in a recording with Aeron positions.
	Byte *BytePosition `json:"byte,omitempty"`
}

// Extend reopens a stopped recording that a majority holds up to From, its stop position.
type Extend struct {
	From batch.Position `json:"from"`
	// After, if set, is the last span when that was checked.
	After     batch.SpanID `json:"after,omitempty"`
	MaxActive int          `json:"max_active,omitempty"`
	// Replication is the running replication that asks, if one does.
	Replication Index `json:"replication,omitempty"`
	// Aeron is the publisher that continues a recording of Aeron's frames, at Aeron.Joined.
	Aeron *Aeron `json:"aeron,omitempty"`
	// Adopt lets a recording that has never had a message take that entry whole.
	Adopt bool `json:"adopt,omitempty"`
}

// Truncate drops a stopped recording's messages from At on.
type Truncate struct {
	At batch.Position `json:"at"`
	// Lost notes that nobody chose to drop them: no member has them any more.
	Lost bool `json:"lost,omitempty"`
	// PaddingOnly refuses the truncation unless At is still the stop position.
	PaddingOnly bool `json:"padding_only,omitempty"`
	// Byte is the new stop position of a recording with Aeron positions. What follows the last message is padding.
	Byte *BytePosition `json:"byte,omitempty"`
}

// Detach raises a recording's start to the first position of a segment.
type Detach struct {
	// To is the new start, with the span before it, so that a cut since it was computed shows.
	To Cursor `json:"to"`
	// Producers is the producer state as of the new start.
	Producers []byte `json:"producers,omitempty"`
	// Delete also deletes the detached segments.
	Delete bool `json:"delete,omitempty"`
	// Expire, with Delete, is retention's. It spares segments that were detached before, and is refused
	// if a lease or a waiting replay needs what it would delete.
	Expire bool `json:"expire,omitempty"`
	// Newest is the time of the last message below the new start, if that is known.
	Newest batch.Time `json:"newest,omitempty"`
	// Byte is where that message ends, in a recording with Aeron positions.
	Byte *BytePosition `json:"byte,omitempty"`
}
