package catalog

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Clusters that hold one history are a family of sites. One of them, the primary, takes the writes, and the others
// copy it. Each promotion begins a generation, so that of two sites which both say that they are the primary,
// everyone can tell which is.

// SiteRole says whether a cluster takes writes.
type SiteRole string

// The roles of a site.
const (
	SitePrimary SiteRole = "primary"
	SiteStandby SiteRole = "standby" // it copies another cluster
	SiteFenced  SiteRole = "fenced"  // it has given way to another cluster, and does not copy that one
)

// Generation counts the promotions in a family of sites.
type Generation uint64

// Standing is a cluster's place in its family.
type Standing struct {
	// Family is the same in all sites that hold one history.
	Family     ClusterID  `json:"family,omitempty"`
	Generation Generation `json:"generation,omitempty"`
	Role       SiteRole   `json:"role,omitempty"`
}

// Partner is another site.
type Partner struct {
	Cluster   ClusterID `json:"cluster_id"`
	Addresses []string  `json:"addresses"`
}

// Site is what a cluster knows of its family. It is zero in one that has never met another. Format 2 adds it.
type Site struct {
	Standing
	// Since is the entry that gave the cluster its role.
	Since Index `json:"since,omitempty"`
	// Partner is a standby's source, or the site that a fenced one has given way to. A primary keeps its former
	// source here until that one has heard of the promotion.
	Partner Partner `json:"partner,omitzero"`

	// Delay is how long a standby waits before it drops what its source has dropped. It does not wait for what it
	// had noticed by Waived.
	Delay  time.Duration `json:"delay_ns,omitempty"`
	Waived batch.Time    `json:"waived,omitempty"`
	// Switching is set on both sites from the beginning of a planned switch.
	Switching bool `json:"switching,omitempty"`
	// Refusal says why a standby has given up the last one.
	Refusal string `json:"refusal,omitempty"`
	// Rejoining is set on a new standby that has a history of its own, until it has set aside what only it has.
	Rejoining bool `json:"rejoining,omitempty"`
	// SharedUntil comes with Rejoining. The source has had all of each recording that was stopped by then.
	SharedUntil batch.Time `json:"shared_until,omitempty"`
	// SetAside has the most recent, and SetAsideCount counts all. An operator's acknowledgement clears both.
	SetAside      []SetAside `json:"set_aside,omitempty"`
	SetAsideCount int        `json:"set_aside_count,omitempty"`

	Promoted Promoted  `json:"promoted,omitzero"`
	Standbys []Standby `json:"standbys,omitempty"`
}

// Promoted says how a primary came to be one. On a standby it is about the last planned switch that was asked for.
type Promoted struct {
	// Request and Asked say which request that was, and when it came.
	Request RequestID  `json:"request,omitempty"`
	Asked   batch.Time `json:"asked,omitempty"`
	// Former is the site that it has replaced, and SharedUntil the time of that one's last event that it had.
	Former      ClusterID  `json:"former,omitempty"`
	SharedUntil batch.Time `json:"shared_until,omitempty"`
	// Span is the one with which each active recording went on.
	Span   batch.SpanID `json:"span,omitempty"`
	Forced bool         `json:"forced,omitempty"`
	// Delayed counts the changes of the source that the standby was still delaying.
	Delayed int `json:"delayed,omitempty"`
	// Lag is how many messages it lacked when it last heard from the source, if it had.
	Lag *uint64 `json:"lag,omitempty"`
}

// Standby is a site that copies this one. Retention waits for it until it lapses.
type Standby struct {
	Partner
	Heard  batch.Time `json:"heard"`
	Lapses batch.Time `json:"lapses"`
}

// SetAside notes messages that a standby had and its source does not. Its members keep them in files.
type SetAside struct {
	Recording RecordingID `json:"recording"`
	Channel   string      `json:"channel"`
	Range
	// Whole means that the recording has left the catalog, and that its folder stays as it is.
	Whole bool       `json:"whole,omitempty"`
	Time  batch.Time `json:"time"`
}

// TakesWrites reports whether the site is a primary.
func (s Standing) TakesWrites() bool { return s.Role == "" || s.Role == SitePrimary }

// Of completes the standing of a cluster that has never met another.
func (s Standing) Of(cluster ClusterID) Standing {
	return Standing{Family: cmp.Or(s.Family, cluster), Generation: s.Generation, Role: cmp.Or(s.Role, SitePrimary)}
}

// CheckTakesWrites returns fault.Standby, with where to write instead, unless the site is a primary.
func (s *Site) CheckTakesWrites() error {
	if s.TakesWrites() {
		return nil
	}
	addresses := strings.Join(s.Partner.Addresses, ",")
	if s.Role == SiteFenced {
		return fault.New(fault.Standby, "this cluster has given way to cluster %s, and takes no writes; send them to %s",
			s.Partner.Cluster, addresses)
	}
	return fault.New(fault.Standby, "this cluster is a standby, and takes no writes; send them to its source, %s",
		addresses)
}

// CanCopyAgain reports whether the site's source has all that the site has of a recording, so that what its members
// lose of it is no loss. That is so from the end of a planned switch, before the recording has a Relay.
func (s *Site) CanCopyAgain(r *Recording) bool {
	hasNothingOfItsOwn := s.Role == SiteStandby && !s.Rejoining
	return hasNothingOfItsOwn || r.Relay != nil
}

// Standby returns the entry of a site that copies this one, if it has one.
func (s *Site) Standby(cluster ClusterID) (Standby, bool) {
	at := slices.IndexFunc(s.Standbys, func(other Standby) bool { return other.Cluster == cluster })
	if at < 0 {
		return Standby{}, false
	}
	return s.Standbys[at], true
}

// DelayKind is a kind of change by which a source drops messages.
type DelayKind string

// The changes that a standby delays, and what Delayed.Position is for each.
const (
	DelayedPurge    DelayKind = "purge"          // the recording's end
	DelayedSegments DelayKind = "purge_segments" // the new start
	DelayedOvertake DelayKind = "overtaken"      // the new start, which is beyond the copy's end
	DelayedCut      DelayKind = "truncation"     // from where the source has other messages, or none
)

// Delayed is a change of the source that a standby has noticed and has yet to follow.
type Delayed struct {
	Kind     DelayKind      `json:"kind"`
	Position batch.Position `json:"position"`
	Since    batch.Time     `json:"since"`
	// Interrupted means that the standby has stopped its copy, where the source's recording had not stopped.
	Interrupted bool `json:"interrupted,omitempty"`
	// InColdStore means that some of what is to be set aside has no files. It then waits for an operator, who can
	// save those messages first.
	InColdStore bool `json:"in_cold_store,omitempty"`
}

// Never is when a change is due that waits for an operator.
const Never batch.Time = math.MaxInt64

// HoldsUp reports whether the recording can take nothing more from the source until the change is followed.
func (d Delayed) HoldsUp() bool { return d.Kind == DelayedCut || d.Kind == DelayedOvertake }

// Due returns when a standby follows a delayed change.
func (s *Site) Due(d Delayed) batch.Time {
	if d.Since <= s.Waived {
		return d.Since
	}
	if d.InColdStore {
		return Never
	}
	return d.Since + min(batch.Time(s.Delay), Never-1-d.Since)
}
