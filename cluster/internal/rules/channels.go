package rules

import (
	"cmp"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// DescribeChannel widens the description of a chain's newest day to the whole chain. bytesOf gives the size of
// a day's history. It looks at no more than three days, however many there are.
func DescribeChannel(
	c *catalog.Catalog, day model.Recording, bytesOf func(catalog.RecordingID) int64,
) model.Channel {
	newest := c.Recordings.Get(day.ID)
	oldest := c.OldestDay(newest)
	bytes := bytesOf(newest.ID)
	if oldest.Rolled() {
		// Only the oldest day can have shrunk since it ended.
		bytes = bytesOf(oldest.ID) + BytesAfter(c, oldest, bytes)
	}
	return model.Channel{
		Name:      day.Channel,
		Stream:    day.Stream,
		State:     day.State,
		Recording: day.ID,
		Days:      newest.DaysBefore - oldest.DaysBefore + 1,
		Since:     oldest.Created.Std().UTC(),
		Start:     oldest.Start,
		End:       day.End,
		Bytes:     bytes,
		Daily:     day.Daily,
	}
}

// ActiveChannel is what goes on in a channel that has an active recording.
type ActiveChannel struct {
	// Current is the recording that the channel's name means.
	Current   *catalog.Recording
	Blocked   bool
	Rate      float64
	Producers []string
}

// BusiestFirst orders active channels. A blocked one leads, since its rate would otherwise hide it.
func BusiestFirst(a, b *ActiveChannel) int {
	switch {
	case a.Blocked && !b.Blocked:
		return -1
	case b.Blocked && !a.Blocked:
		return 1
	}
	return cmp.Or(
		cmp.Compare(b.Rate, a.Rate),
		cmp.Compare(len(b.Producers), len(a.Producers)),
		cmp.Compare(a.Current.Channel, b.Current.Channel),
		cmp.Compare(a.Current.Stream, b.Current.Stream),
	)
}
