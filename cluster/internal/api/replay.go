package api

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// ReplayQuery is what a reader wants, before it is known what positions that means.
type ReplayQuery struct {
	Recording catalog.RecordingID `json:"recording,omitempty"`
	Channel   string              `json:"channel,omitempty"` // if Recording is 0
	Stream    *catalog.StreamID   `json:"stream,omitempty"`
	From      *catalog.Cursor     `json:"from,omitempty"`
	Last      *uint64             `json:"last,omitempty"` // begin so many messages before the end
	Length    *uint64             `json:"length,omitempty"`
	Since     *batch.Time         `json:"since,omitempty"`
	Before    *batch.Time         `json:"before,omitempty"`
	Mode
	// Unambiguous refuses Recording if a channel is named like that number.
	Unambiguous bool `json:"unambiguous,omitempty"`
	// AllDays makes Recording mean its whole chain, as Channel does.
	AllDays bool `json:"all_days,omitempty"`
	// OneDay keeps a replay that follows through stops to the day that Recording is.
	OneDay bool `json:"one_day,omitempty"`
	// Chain says that the reader can go on from one range to the next, as a channel's time range may need.
	Chain bool `json:"chain,omitempty"`
	// AllowPurged accepts a time range of which a part is gone.
	AllowPurged bool `json:"allow_purged,omitempty"`
	// Stale accepts what a member knows when no leader answers.
	Stale bool `json:"stale,omitempty"`
}

// ByTime reports whether the query names a time.
func (q ReplayQuery) ByTime() bool { return q.Since != nil || q.Before != nil }

// Pending is the part of a query that only messages still to come can turn into positions. The
// reader applies it.
type Pending struct {
	Since  *batch.Time `json:"since,omitempty"`
	Before *batch.Time `json:"before,omitempty"`
	// Length counts from the first message at or after Since.
	Length *uint64 `json:"length,omitempty"`
}

// Mode says what a replay does when it gets to the end of what there is.
type Mode struct {
	Follow       bool `json:"follow,omitempty"`
	ThroughStops bool `json:"through_stops,omitempty"`
}

// ReplayRange is exact, so any member can serve the rest of it. It goes on in the days after Recording.
type ReplayRange struct {
	Recording catalog.RecordingID `json:"recording"`
	From      catalog.Cursor      `json:"from"`
	Until     batch.Position      `json:"until"`
	// OneDay ends it at a roll instead. It is this way round because a reader of release 0.1.0 drops the field
	// when it resumes, and must not then take a roll for the end.
	OneDay bool `json:"one_day,omitempty"`
	// ByName fails a reader that waits at a stop, once its channel goes on in another recording.
	ByName bool `json:"by_name,omitempty"`
	// Tag tells the recording from a later one with its id.
	Tag batch.Tag `json:"tag,omitempty"`
	// Unconfirmed means that a member with no leader chose the range, from a catalog that may be stale.
	// A reader settles for that only if it was told to, and there is no leader anywhere.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// AsOf is the catalog that the range was worked out in. A member waits until it has applied as much.
	AsOf catalog.Index `json:"as_of"`
	// Horizon is where the recording ended in that history, for a range that does not follow. AsOf means nothing at
	// another site, and this lets the reader ask that one whether it has the same messages.
	Horizon catalog.Cursor `json:"horizon,omitzero"`
	// Era is the last day's in that history, for a range that follows. A standby of an earlier era might go on with
	// messages that were truncated before the reader began, or end at a stop that was undone.
	Era     batch.SpanID `json:"era,omitempty"`
	Pending Pending      `json:"pending,omitzero"`
	// Delivery and Taken name a replay to a subscription, and its receiver's turn at it.
	Delivery catalog.Index `json:"delivery,omitempty"`
	Taken    catalog.Index `json:"taken,omitempty"`
	Mode
}

// ReplayPlan answers a query: a range, and those that the reader is to resume after it, in order.
type ReplayPlan struct {
	ReplayRange
	Then []ReplayRange `json:"then,omitempty"`
	// LeftBehind is the last of some earlier days of the channel, which its name no longer means.
	LeftBehind catalog.RecordingID `json:"left_behind,omitempty"`
}
