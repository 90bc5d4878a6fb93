package catalog

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// rememberedEvents bounds how far a subscriber may fall behind.
const rememberedEvents = 4096

type (
	// EventNumber counts a catalog's events from 1, without gaps.
	EventNumber uint64
	// EventKind says what happened. Later releases may add kinds.
	EventKind string
)

// The kinds of event, and what Position is for each.
const (
	EventStarted   EventKind = "started"   // the first position
	EventStopped   EventKind = "stopped"   // the stop position
	EventRolled    EventKind = "rolled"    // the stop position, at which the next day starts
	EventExtended  EventKind = "extended"  // where it goes on
	EventTruncated EventKind = "truncated" // the new stop position
	EventLost      EventKind = "lost"      // where a possible loss was accepted, or a loss was found
	EventDeleted   EventKind = "deleted"   // the stop position
	EventRenamed   EventKind = "renamed"   // the start

	EventDetached        EventKind = "segments_detached" // the new start
	EventSegmentsDeleted EventKind = "segments_deleted"  // below which all is deleted
	EventAttached        EventKind = "segments_attached" // the new start
	EventMigrated        EventKind = "segments_migrated" // the first that moved; both recordings have one

	EventReplicating       EventKind = "replication_started" // the copy's end, as for the next three
	EventReplicationLive   EventKind = "replication_live"
	EventReplicationSynced EventKind = "replication_synced"
	EventReplicationEnded  EventKind = "replication_ended"

	EventExposed    EventKind = "aeron_exposed"     // the start, as for the next
	EventAeronStart EventKind = "aeron_start_moved" // Detail has the byte position
	// These three are about a subscription, and about a recording only if it extends or has stopped one.
	EventSubscribed   EventKind = "aeron_subscribed"
	EventUnsubscribed EventKind = "aeron_unsubscribed"
	EventAeronError   EventKind = "aeron_error" // Detail is what the Aeron client is told

	EventPromoted EventKind = "promoted" // it is about no recording

	// These two are about no recording. Detail is the member's name.
	EventLeaderPreferred   EventKind = "leader_preferred"
	EventPreferenceCleared EventKind = "leader_preference_cleared"
)

// Event is one change to a recording or the cluster, for those who watch. Nothing in the catalog depends on it.
type Event struct {
	Number    EventNumber    `json:"number"`
	Kind      EventKind      `json:"kind"`
	Time      batch.Time     `json:"time"`
	Recording RecordingID    `json:"recording"`
	Channel   string         `json:"channel"`
	Stream    StreamID       `json:"stream"`
	Position  batch.Position `json:"position"`
	Detail    string         `json:"detail,omitempty"`
	// FormerChannel and OtherRecording are what Detail names after a renaming and a migration, for deciding who may
	// read it. Format 2 adds them.
	FormerChannel  string      `json:"former_channel,omitempty"`
	OtherRecording RecordingID `json:"other_recording,omitempty"`
	// Aeron is set if Aeron clients are to hear of the event.
	Aeron *AeronNews `json:"aeron,omitempty"`
}

// announce adds an event, which the mutation may still change. Apply gives it its time. A standby adds none, so that
// its events are the source's, with the same numbers.
func (c *Catalog) announce(kind EventKind, r *Recording, position batch.Position, detail string) *Event {
	event := &Event{
		Number:    c.LastEvent + 1,
		Kind:      kind,
		Recording: r.ID,
		Channel:   r.Channel,
		Stream:    r.Stream,
		Position:  position,
		Detail:    detail,
		Aeron:     r.aeronNews(kind),
	}
	if c.Site.Role == SiteStandby {
		return event
	}
	c.LastEvent++
	for c.Events.Len() >= rememberedEvents {
		removeRow(&c.Events, first(c.Events.All()))
	}
	putRow(&c.Events, event)
	return event
}

func (c *Catalog) timeEventsAfter(number EventNumber, now batch.Time) {
	fresh, _ := c.EventsAfter(number)
	for _, event := range fresh {
		event.Time = now
	}
}

// EventsAfter returns the events that follow a number. It reports false if some are forgotten.
func (c *Catalog) EventsAfter(number EventNumber) (events []*Event, complete bool) {
	number = min(number, c.LastEvent)
	events = slices.Collect(c.Events.from(uint64(number) + 1))
	return events, EventNumber(len(events)) == c.LastEvent-number
}
