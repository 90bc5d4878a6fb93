package resume

import (
	"context"
	"errors"
	"slices"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// day is one that a reader has yet to finish. They are linked, since a slice would make Reader incomparable.
type day struct {
	id    client.RecordingID
	start client.Position
	next  *day
}

func linked(days []client.Recording) (first *day) {
	for _, r := range slices.Backward(days) {
		first = &day{id: r.ID, start: r.Start, next: first}
	}
	return first
}

// findDays lists, in order, the days of the reader's chain that may have messages which it wants. So years in which
// the producer wrote nothing are never read.
func (r *Reader) findDays(ctx context.Context) ([]client.Recording, error) {
	newest, err := r.client.NewestDay(ctx, r.recording)
	if err != nil || newest.Previous == 0 || r.from >= newest.Start {
		return []client.Recording{newest}, err
	}
	filter := client.Filter{Channel: newest.Channel, Stream: &newest.Stream}
	first, _, err := r.client.DayAt(ctx, newest.ChainID(), &client.Cursor{Position: r.from})
	if err == nil {
		filter.After = first - 1
	} else if !errors.Is(err, client.ErrPurged) { // otherwise any day that is left may have some
		return nil, err
	}
	days, err := r.client.List(ctx, filter)
	if err != nil {
		return nil, err
	}
	unwanted := func(day client.Recording) bool {
		earlierDay := day.Chain == newest.Chain && day.ID < newest.ID
		return !earlierDay || day.End <= r.from || !slices.Contains(day.ProducerNames, r.producer)
	}
	return append(slices.DeleteFunc(days, unwanted), newest), nil
}

// ChainStart returns the position at which the oldest day of a recording's chain starts.
func ChainStart(ctx context.Context, c *client.Client, day client.Recording) (client.Position, error) {
	if day.Previous == 0 {
		return day.Start, nil
	}
	_, start, err := c.DayAt(ctx, day.ChainID(), nil)
	return start, err
}
