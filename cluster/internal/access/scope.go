package access

import (
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// Scoped reports whether the caller is limited to some channels.
func (c Caller) Scoped() bool { return c.Grants != "" }

// keeps reports whether a credential that has been edited still covers the channels that it did. It takes
// a pattern that has been rewritten for one that was taken away.
func (c Caller) keeps(before Caller) bool {
	if !c.Scoped() {
		return !before.Scoped() || c.Role >= before.Role
	}
	now := c.Grants.Entries()
	gone := func(entry string) bool { return !slices.Contains(now, entry) }
	return before.Scoped() && !slices.ContainsFunc(before.Grants.Entries(), gone)
}

// RoleOn returns the caller's role on a channel, which need not exist. It is Anyone if the channel is hidden from
// the caller. A channel of snapshots goes with the recording that they are of, whatever its own name would match.
func (c Caller) RoleOn(in *catalog.Catalog, channel string) Role {
	if !c.Scoped() {
		return c.Role
	}
	if subject, _, ofSnapshots := api.ParseSnapshotChannel(channel); ofSnapshots {
		var known bool
		channel, known = channelOf(in, subject)
		if !known || strings.HasPrefix(channel, api.SnapshotChannels) {
			return Anyone
		}
	}
	return min(c.Role, c.Grants.roleOn(channel))
}

// RoleOnRecording is RoleOn for a recording's channel. A scoped caller has no role on one that is not known.
func (c Caller) RoleOnRecording(in *catalog.Catalog, id catalog.RecordingID) Role {
	if !c.Scoped() {
		return c.Role
	}
	channel, known := channelOf(in, id)
	if !known {
		return Anyone
	}
	return c.RoleOn(in, channel)
}

// Sees reports whether a channel exists for the caller.
func (c Caller) Sees(in *catalog.Catalog, channel string) bool { return c.RoleOn(in, channel) >= Read }

// SeesRecording reports whether a recording exists for the caller.
func (c Caller) SeesRecording(in *catalog.Catalog, id catalog.RecordingID) bool {
	return c.RoleOnRecording(in, id) >= Read
}

// channelOf also knows a recording that was purged, for as long as the catalog remembers that event. So its
// owner can repeat the purge, and its readers are told what has become of it.
func channelOf(in *catalog.Catalog, id catalog.RecordingID) (channel string, known bool) {
	if r := in.Recordings.Get(id); r != nil {
		return r.Channel, true
	}
	if !in.Deleted(id) {
		return "", false
	}
	if newest := in.NewestOfChain(id); newest != nil { // a chain goes by the id of its first day for good
		return newest.Channel, true
	}
	for event := range in.Events.All() {
		if event.Recording == id && event.Kind == catalog.EventDeleted {
			return event.Channel, true
		}
	}
	return "", false
}
