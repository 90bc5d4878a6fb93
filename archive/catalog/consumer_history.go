package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// This file says what becomes of a consumer when the history under it changes. Its cursor never moves past a
// message that it has not read: it gets an error instead, until somebody sets it.

// Overtaken reports whether messages that the consumer has not read are gone.
func (c *Catalog) Overtaken(k *Consumer) bool { return errors.Is(c.CheckConsumer(k), fault.Purged) }

// CheckConsumer returns fault.Purged, fault.Truncated or fault.Lost if a consumer cannot go on from its cursor.
// The error's position is where it could.
func (c *Catalog) CheckConsumer(k *Consumer) error {
	newest := c.NewestOfChain(k.Chain)
	if newest == nil {
		return fault.New(fault.Purged, "the consumer %q of channel %q has unread messages in recordings that were "+
			"purged; move it with \"consumer set\", or delete it", k.Name, k.Channel)
	}
	start := c.OldestDay(newest).Start
	if k.Cursor.Position < start {
		return fault.New(fault.Purged, "the consumer %q of channel %q is at position %d, and the messages up to %d "+
			"are gone; \"consumer set\" moves it there", k.Name, k.Channel, k.Cursor.Position, start).At(start)
	}
	if err := c.CheckChainCursor(newest, k.Cursor); err != nil {
		cut := *fault.From(err, fault.Lost)
		cut.Message = fmt.Sprintf("the consumer %q of channel %q is at position %d, but %s with \"consumer set\"",
			k.Name, k.Channel, k.Cursor.Position, cut.Message)
		return &cut
	}
	return nil
}

// CheckConsumerGoesOn is CheckConsumer that also refuses one which has read all of its chain, if the messages that
// followed on its channel are gone. It is what the next opening by name would say.
func (c *Catalog) CheckConsumerGoesOn(k *Consumer) error {
	moved := *k
	return cmp.Or(c.moveOn(&moved, 0), c.CheckConsumer(k))
}

// checkUncutSinceOpened returns the error of a cut before a position that was made while the consumer was open. It
// looks in each day from that of the saved cursor on, since a day may have been cut and then have rolled.
func (c *Catalog) checkUncutSinceOpened(k *Consumer, newest *Recording, position batch.Position) error {
	for day := range c.Days(c.dayOfCursor(newest, k.Cursor)) {
		if cut, found := deepestBefore(position, c.cutsSinceOpened(k, day)); found {
			return cut.Err(day.ID)
		}
		if day.Stop >= position {
			break
		}
	}
	return nil
}

// cutsSinceOpened lists the cuts of a day whose messages a consumer's process may have read since it last saved a
// cursor. A loss that a member found counts as one.
func (c *Catalog) cutsSinceOpened(k *Consumer, day *Recording) []Cut {
	var cuts []Cut
	for _, cut := range slices.Concat(day.CutsBefore, day.Cuts) {
		// A site that was a standby has noted old cuts anew, so the entry alone does not show that one is news.
		if cut.Index > k.Generation && cut.isSince(k.Cursor.Span) {
			cuts = append(cuts, cut)
		}
	}
	for _, loss := range day.Losses {
		if loss.wasFound() && c.placeOfLoss(day, loss) > max(k.OpenedAfter, k.Cursor.Span) {
			cuts = append(cuts, loss.asCut())
		}
	}
	return cuts
}

// placeOfLoss is the latest place among the spans at which a loss can have happened. Nobody noticed it then, but it
// came before its note, and before the span that has its positions now.
func (c *Catalog) placeOfLoss(day *Recording, loss Loss) batch.SpanID {
	afterFirst := loss.Position + 1
	replacement := c.DayBefore(day, afterFirst).spanBefore(afterFirst)
	return min(loss.NotedAfter, replacement.ID)
}

// ChainAfter returns the first day that is left of the chain which was begun after a stopped one, on its channel
// and stream, or nil. newest is the last day of the stopped one.
func (c *Catalog) ChainAfter(newest *Recording) *Recording {
	if !newest.Stopped {
		return nil
	}
	later := first(c.Recordings.find(streamTerm(byStream, newest.Channel, newest.Stream), above(newest.ID)))
	if later == nil {
		return nil
	}
	return c.OldestDay(later)
}

// moveOn takes a consumer that has read all of a stopped chain to the start of its channel's next one, if there
// is one. That is how it follows a channel that is stopped and started again, and not rolled. It goes no further
// than the chain upTo, unless that is 0.
func (c *Catalog) moveOn(k *Consumer, upTo RecordingID) error {
	for k.Chain != upTo && c.hasReadAll(k) {
		newest := c.NewestOfChain(k.Chain)
		next := c.ChainAfter(newest)
		if next == nil {
			return nil
		}
		if err := c.checkNothingBetween(k, newest, next); err != nil {
			return err
		}
		k.Chain, k.Cursor = next.ChainID(), next.CursorAt(next.Start)
	}
	return nil
}

// hasReadAll reports whether a consumer is at the end of a chain that is stopped.
func (c *Catalog) hasReadAll(k *Consumer) bool {
	newest := c.NewestOfChain(k.Chain)
	return newest != nil && newest.Stopped && k.Cursor.Position == newest.Stop && c.CheckConsumer(k) == nil
}

func (c *Catalog) checkNothingBetween(k *Consumer, read, next *Recording) error {
	gap := next.HasLostItsFront()
	for _, stone := range c.Buried(read.Channel) {
		between := stone.Stream == read.Stream && read.ID < stone.Last && stone.First < next.ID
		gap = gap || between
	}
	if gap {
		return fault.New(fault.Purged, "the consumer %q of channel %q has read recording %d, and the messages from "+
			"there up to position %d of recording %d are gone; \"consumer set\" moves it there",
			k.Name, k.Channel, read.ID, next.Start, next.ID).At(next.Start)
	}
	return nil
}

// leaveConsumers comes before a day is purged. If it is its chain's last, those that have read all of it move on
// or, with nowhere to go, are deleted. The others stay, so that they learn what they have missed.
func (c *Catalog) leaveConsumers(day *Recording) {
	if day.Rolled() {
		return
	}
	for shared := range c.Consumers.OfChain(day.ChainID()) {
		k := *shared
		if !c.hasReadAll(&k) || c.moveOn(&k, 0) != nil {
			continue
		}
		if k.Chain == shared.Chain {
			c.Consumers.Remove(shared)
			continue
		}
		k.Generation = 0 // a process that still has it open would commit positions of the purged chain
		c.Consumers.Put(&k)
	}
}

// renameConsumers takes a chain's consumers along to another channel.
func (c *Catalog) renameConsumers(r *Recording, channel string) error {
	for shared := range c.Consumers.OfChain(r.ChainID()) {
		if c.Consumers.On(channel, r.Stream, shared.Name) != nil {
			return fault.New(fault.Conflict, "the channels %q and %q both have a consumer %q; delete one first",
				r.Channel, channel, shared.Name)
		}
		k := *shared
		k.Channel = channel
		c.Consumers.Put(&k)
	}
	return nil
}

// consumedFrom returns the position from which retention must spare a chain for its consumers, or Unbounded.
func (c *Catalog) consumedFrom(r *Recording) batch.Position {
	needed := Unbounded
	for k := range c.Consumers.holding(r.Channel, r.Stream) {
		if k.Chain != r.ChainID() {
			if c.hasYetToReach(k, r) {
				return c.OldestDay(r).Start
			}
			continue
		}
		needed = min(needed, k.Cursor.Position)
		// One that has read beyond a cut needs all that was written in place of that.
		if cut, found := c.dayOfCursor(r, k.Cursor).cutBehind(k.Cursor); found {
			needed = min(needed, cut.Position)
		}
	}
	return needed
}

// hasYetToReach reports whether a consumer will move on to another chain of its channel, once it has read its own.
func (c *Catalog) hasYetToReach(k *Consumer, other *Recording) bool {
	own := c.NewestOfChain(k.Chain)
	return own != nil && own.Stopped && own.ID < c.NewestDay(other).ID
}
