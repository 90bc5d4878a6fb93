package rules

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// HasFrames is catalog.Recording's method of that name, for a description.
func HasFrames(r model.Recording) bool { return r.Aeron != nil && !r.Aeron.Exposed }

// CheckDescriptor bounds the texts of an Aeron descriptor that comes from elsewhere.
func CheckDescriptor(texts ...string) error {
	for _, text := range texts {
		if len(text) > catalog.MaxAeronChannel {
			return fault.New(fault.TooLarge,
				"the descriptor has a channel or source of %d bytes, and Aeron allows %d; shorten it",
				len(text), catalog.MaxAeronChannel)
		}
	}
	return nil
}

// AeronEntry returns the catalog's entry for a recording that takes its descriptor from elsewhere, and whose frames
// go on from a position.
func AeronEntry(theirs model.Aeron, from catalog.BytePosition) (*catalog.Aeron, error) {
	entry := &catalog.Aeron{
		Geometry:        theirs.Geometry(),
		Session:         theirs.Session,
		Source:          theirs.Source,
		Channel:         theirs.Channel,
		OriginalChannel: theirs.OriginalChannel,
		Began:           storedTime(theirs.Began),
		Ended:           storedTime(theirs.Ended),
		Joined:          from,
		Start:           theirs.Start,
	}
	if err := catalog.CheckJoin(entry.Geometry, from); err != nil {
		return nil, err
	}
	return entry, CheckDescriptor(theirs.Channel, theirs.OriginalChannel, theirs.Source)
}

func storedTime(t time.Time) batch.Time {
	if t.IsZero() {
		return 0
	}
	return batch.Time(t.UnixNano())
}

func shownTime(t batch.Time) time.Time {
	if t == 0 {
		return time.Time{}
	}
	return t.Std().UTC()
}

// AeronForCopy returns what a copy that has committed up to a mark must take over from its source's Aeron
// entry, or nil if there is nothing. Padding counts only once the copy has the message before it.
func AeronForCopy(ours *catalog.Recording, commit catalog.Mark, theirs model.Recording) *catalog.Aeron {
	entry, err := AeronEntry(*theirs.Aeron, theirs.Aeron.Floor)
	if err != nil {
		return nil
	}
	floor := catalog.Mark{Position: theirs.Aeron.FloorPosition, Byte: theirs.Aeron.Floor}
	end := catalog.Mark{Position: theirs.End, Byte: theirs.Aeron.End}
	level := end.Position == commit.Position && end.Byte >= 0

	own := ours.Aeron
	if own == nil {
		// A copy can count positions only from a message that it has.
		if !theirs.Aeron.Exposed || floor.Position < ours.Start || floor.Position > commit.Position {
			return nil
		}
		entry.Floor, entry.Tail = floor, floor
		if level {
			entry.Tail = end
		}
		return entry
	}
	if own.Exposed != theirs.Aeron.Exposed || own.Geometry != entry.Geometry {
		return nil
	}
	entry.Tail = own.Tail
	if level && end.Byte > commit.Byte && ours.HasFrames() {
		entry.Tail = end
	}
	if entry.Tail == own.Tail && entry.SameDescriptor(own) {
		return nil
	}
	return entry
}
