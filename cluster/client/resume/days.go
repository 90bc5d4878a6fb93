package resume

import (
	"context"
	"slices"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// findDays lists, in order, the days of the reader's chain that may have messages which it wants. So years in which
// the producer wrote nothing are never read.
func (r *Reader) findDays(ctx context.Context) ([]client.Recording, error) {
	newest, err := r.client.NewestDay(ctx, r.recording)
	if err != nil || newest.Previous == 0 || r.from >= newest.Start {
		return []client.Recording{newest}, err
	}
	filter := client.Filter{Channel: newest.Channel, Stream: &newest.Stream}
	// A retry mostly looks no further back than the day before, which spares a list of all.
	if before, err := r.client.Describe(ctx, newest.Previous); err == nil && r.from >= before.Start {
		filter.After = before.ID - 1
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
