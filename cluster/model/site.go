package model

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

type (
	// SiteRole says whether a cluster takes writes.
	SiteRole = catalog.SiteRole
	// Generation counts the promotions among a cluster and its standbys. Of two primaries, the higher one counts.
	Generation = catalog.Generation
	// Partner is another cluster, with addresses of its members.
	Partner = catalog.Partner
	// DelayKind is a kind of change by which a source drops messages.
	DelayKind = catalog.DelayKind
	// StandbyState says how a standby is getting on.
	StandbyState string
)

// The values of SiteRole, DelayKind and StandbyState.
const (
	SitePrimary = catalog.SitePrimary // it takes writes
	SiteStandby = catalog.SiteStandby // it copies another cluster
	SiteFenced  = catalog.SiteFenced  // it has given way to another cluster, and does not copy that one

	DelayedPurge    = catalog.DelayedPurge    // the source no longer has the recording
	DelayedSegments = catalog.DelayedSegments // it has purged or detached all below Position
	DelayedOvertake = catalog.DelayedOvertake // the same, where Position is beyond the end of the copy
	DelayedCut      = catalog.DelayedCut      // it has truncated or lost all from Position on

	StandbyCopying    StandbyState = "copying"     // it is catching up
	StandbyLive       StandbyState = "live"        // it gets messages as the source commits them
	StandbyHeldUp     StandbyState = "held_up"     // there is something that it cannot copy
	StandbySourceGone StandbyState = "source_gone" // the source does not answer
)

// Site is a cluster's part among its standbys, or beside its source.
type Site struct {
	ClusterID  ClusterID  `json:"cluster_id"`
	Role       SiteRole   `json:"role"`
	Generation Generation `json:"generation"`
	// Source is the cluster that a standby copies, or that a fenced one has given way to.
	Source *Partner `json:"source,omitempty"`
	// Switching is true while a planned switch is under way.
	Switching bool `json:"switching,omitempty"`
	// Problem says why a standby is held up or finds its source gone, or why FormerSource has not been told.
	Problem string `json:"problem,omitempty"`

	// State and the fields up to SetAside are a standby's.
	State StandbyState `json:"state,omitempty"`
	// Lag counts the messages that the standby lacked when it last heard from its source. LagSeconds is how long
	// ago the source had no more than the standby has now. Both are nil until this leader has heard from it.
	Lag        *uint64  `json:"lag,omitempty"`
	LagSeconds *float64 `json:"lag_seconds,omitempty"`
	// Member is the source's member that it reads from.
	Member       string  `json:"member,omitempty"`
	DelaySeconds float64 `json:"delay_seconds,omitempty"`
	// Delayed has up to 100 of the changes that it has yet to follow, and DelayedCount counts them all.
	Delayed      []DelayedChange `json:"delayed,omitempty"`
	DelayedCount int             `json:"delayed_count,omitempty"`
	// SetAside lists messages that this cluster had and its source did not: the newest 256 stretches, of
	// SetAsideCount. AcceptLoss clears the list, and leaves the files.
	SetAside      []SetAside `json:"set_aside,omitempty"`
	SetAsideCount int        `json:"set_aside_count,omitempty"`

	// Standbys are the clusters that copy this one.
	Standbys []Standby `json:"standbys,omitempty"`
	// FormerSource is set on a promoted cluster until that one has heard that it must take no more writes.
	FormerSource *Partner `json:"former_source,omitempty"`
}

// DelayedChange is a purge or a truncation of the source that a standby has yet to follow.
type DelayedChange struct {
	Recording RecordingID `json:"recording"`
	Channel   string      `json:"channel"`
	Kind      DelayKind   `json:"kind"`
	Position  Position    `json:"position"`
	// Due is zero for a change that waits for CatchUpStandby.
	Due time.Time `json:"due,omitzero"`
}

// SetAside is messages from First up to End that are no longer part of a recording's history.
type SetAside struct {
	Recording RecordingID `json:"recording"`
	Channel   string      `json:"channel"`
	First     Position    `json:"first"`
	End       Position    `json:"end"`
	// Folder has their files, within the data directory of each member that held them.
	Folder string    `json:"folder"`
	Time   time.Time `json:"time"`
}

// Standby is a cluster that copies this one.
type Standby struct {
	Partner
	// Heard is when it last renewed its lease, which it does twice a minute. Retention waits for it until Lapses.
	Heard  time.Time `json:"heard"`
	Lapses time.Time `json:"lapses"`
	// Silent means that it has not been heard from for 90 seconds.
	Silent bool `json:"silent,omitempty"`
}

// Promotion says how a standby has taken over.
type Promotion struct {
	Generation Generation `json:"generation"`
	// Forced means that acknowledged messages may have been lost after the end of any recording.
	Forced bool `json:"forced"`
	// Ends has the recordings that were active or unfinished, and where each ended at the promotion.
	Ends []RecordingEnd `json:"ends"`
	// Lag is how many messages a forced standby lacked when it last heard from its source, if it had. The source
	// may have acknowledged more since.
	Lag *uint64 `json:"lag,omitempty"`
	// Delayed counts the source's purges and truncations that were still delayed. A planned switch has followed
	// them, and a forced one has not.
	Delayed int `json:"delayed"`
}

// RecordingEnd is where a recording ended.
type RecordingEnd struct {
	Recording RecordingID `json:"recording"`
	Channel   string      `json:"channel"`
	Stream    StreamID    `json:"stream"`
	End       Position    `json:"end"`
}
