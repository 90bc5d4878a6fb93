package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// daysUpTo lists the days of a chain, from its oldest to the given one.
func daysUpTo(ctx context.Context, c *client.Client, last client.Recording) ([]client.Recording, error) {
	all, err := c.List(ctx, client.Filter{Channel: last.Channel, Stream: &last.Stream})
	notEarlier := func(r client.Recording) bool { return r.Chain != last.Chain || r.ID >= last.ID }
	return append(slices.DeleteFunc(all, notEarlier), last), err
}

// purgeDays deletes a stopped recording that has days before it, which must go first.
func (a *app) purgeDays(
	ctx context.Context, c *client.Client, confirm *confirmation, last client.Recording, withEarlier bool,
) error {
	if !withEarlier {
		return fmt.Errorf("%s has days before it, and a chain has no holes; add --with-earlier to delete those too",
			title(last))
	}
	if err := checkUnheld(ctx, c, last); err != nil {
		return err
	}
	days, err := daysUpTo(ctx, c, last)
	if err != nil {
		return err
	}
	earlier := plural(len(days)-1, "day")
	messages := plural(last.End-days[0].Start, "message")
	if err := confirm.ask(ctx, "delete %s and the %s before it, with %s", title(last), earlier, messages); err != nil {
		return err
	}
	for done, day := range days {
		// Retention may have got there first.
		if err := c.Purge(ctx, day.ID); err != nil && !errors.Is(err, client.ErrNotFound) {
			return fmt.Errorf("%w (days deleted so far: %d)", err, done)
		}
	}
	return report(a, last, func(p page) { p.linef("%s is deleted, with the %s before it", title(last), earlier) })
}

// checkUnheld finds, before any day is deleted, a hold that would stop the purge half way.
func checkUnheld(ctx context.Context, c *client.Client, last client.Recording) error {
	newest, err := c.NewestDay(ctx, last.ID)
	for _, name := range slices.Sorted(maps.Keys(newest.Holds)) {
		if from := newest.Holds[name]; from < last.End || last.Next == 0 {
			return fmt.Errorf("the hold %q keeps all from position %s on, so no day was deleted; release it first",
				name, commas(from))
		}
	}
	return err
}
