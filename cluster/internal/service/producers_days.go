package service

import (
	"context"
	"errors"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// A producer need not know of rolls. It goes on naming the day that it began in, and the member finds the newest.

// serveOnNewestDay serves a producer until its connection, the span or the day ends.
func (s *Service) serveOnNewestDay(
	ctx context.Context, e *epoch.Epoch, caller Caller, conn *transport.Conn, open wire.PublishOpen,
) error {
	for {
		day, err := e.NewestDay(ctx, open.Recording, open.Tag)
		if err != nil {
			return err
		}
		carried, err := carryOver(s.Store.Applied(), open, day)
		if err != nil {
			return err
		}
		err = s.serveProducer(ctx, e, caller, conn, carried)
		if errors.Is(err, plane.ErrRolled) {
			continue
		}
		// A producer that is told "unavailable" waits for another leader. One that is hung up on comes straight back.
		if now := s.Store.Applied().Recordings.Get(day.ID); errors.Is(err, fault.Unavailable) && now != nil && now.Rolled() {
			return nil
		}
		return err
	}
}

// carryOver returns a producer's request as the newest day can take it. That day cannot judge an acknowledgement
// from an earlier one, even if a cut there has left its position in the newest, so that is done here.
func carryOver(c *catalog.Catalog, open wire.PublishOpen, day *catalog.Recording) (wire.PublishOpen, error) {
	open.Recording = day.ID
	if day.Chain == 0 {
		return open, nil
	}
	// A standby may only have yet to copy what was acknowledged, and must not call that lost.
	if err := c.Site.CheckTakesWrites(); err != nil {
		return open, err
	}
	if err := errors.Join(day.CheckTag(open.Tag), c.CheckChainAcknowledged(day, open.Acked)); err != nil {
		return open, err
	}
	if inEarlierDay := open.Acked.Position <= day.Start; inEarlierDay {
		open.Acked.Span = 0
	}
	return open, nil
}

// startOfSearch returns a position at or before a named producer's message, which spares a search the days before
// that. A catalog that lags only gives an earlier one.
func (s *Service) startOfSearch(chain catalog.RecordingID, name string, number batch.Sequence) batch.Position {
	c := s.Store.Applied()
	newest := c.NewestOfChain(chain)
	if newest == nil {
		return 0
	}
	if day := c.DayOfNumber(newest, name, number); day.Previous != 0 {
		return day.Start
	}
	return 0 // the oldest day's start may move
}
