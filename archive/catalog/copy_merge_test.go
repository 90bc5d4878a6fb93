package catalog

import (
	"reflect"
	"slices"
	"testing"
)

// A standby takes every field of its source's entry that shared and merged do not name. So whoever adds a field must
// decide whose it is, and say that here.
func TestEveryFieldOfARecordingBelongsToTheSourceOrToEachSite(t *testing.T) {
	theSources := []string{
		"ID", "Channel", "Stream", "SyncLevel", "SegmentSize", "Tag", "Created", "CreatedBy", "Stopped", "Stop", "StoppedAt",
		"Claims", "Retention", "Holds", "AdminHolds", "Replication", "Released", "Chain", "Next", "DaysBefore",
		"BytesBefore", "Daily", "SealedAt",
	}
	neverSent := []string{"LocalFrom", "ColdBytes", "ColdNewest", "Cold", "Leases", "Moves", "Relay", "Delayed"}
	ofTheOwnFront := []string{"Start", "DeletedBelow", "Expired", "Gone", "ColdBelow", "CutsBefore", "Previous"}
	mixed := []string{"Spans", "FrontForgotten", "Cuts", "Losses", "Producers", "ProducersAt", "Aeron"}

	var theirs Recording
	fillIn(reflect.ValueOf(&theirs).Elem(), new(int64))
	sent := theirs.shared()
	ours := &Recording{Spans: []Span{{}}}
	adopted := CopyStep{Adopt: &Adopt{Entry: sent}}.merged(ours)
	for field := range reflect.TypeFor[Recording]().Fields() {
		in := func(r *Recording) reflect.Value { return reflect.ValueOf(*r).FieldByIndex(field.Index) }
		switch name := field.Name; {
		case slices.Contains(theSources, name):
			if !reflect.DeepEqual(in(adopted).Interface(), in(&theirs).Interface()) {
				t.Errorf("a standby does not get its source's %s", name)
			}
		case slices.Contains(neverSent, name):
			if !in(sent).IsZero() {
				t.Errorf("a source sends its %s", name)
			}
		case slices.Contains(ofTheOwnFront, name):
			if !in(adopted).IsZero() {
				t.Errorf("a standby takes its source's %s in place of its own", name)
			}
		case !slices.Contains(mixed, name):
			t.Errorf("decide in shared and merged whether a standby takes its source's %s, and list it here", name)
		}
	}
}
