package service

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// daysReplay sends one reader a range that may cover any number of days. It has one of them open at a time.
type daysReplay struct {
	service *Service
	caller  Caller
	conn    *transport.Conn
	open    wire.ReplayOpen
	reader  *servedReader
	rest    api.ReplayRange // what is still to be sent
}

// run returns nil once the reader has been told that the range is complete.
func (d *daysReplay) run(ctx context.Context) error {
	s := d.service
	for {
		if err := d.enterDay(ctx); err != nil {
			return err
		}
		rolled, err := d.sendDay(ctx)
		// The reader may have had all of a day that is purged under it. If not, the next turn says so.
		c := s.Store.Applied()
		purged := err != nil && ctx.Err() == nil && c.Deleted(d.rest.Recording) && !d.rest.OneDay
		if !rolled && !purged {
			return err
		}
		if _, err := s.Plane.Await(ctx, c.Index); err != nil {
			return err
		}
	}
}

// enterDay moves on to the day that has the reader's next message, and tells a reader that knows of days.
func (d *daysReplay) enterDay(ctx context.Context) error {
	day, err := d.service.Resolver.DayToRead(ctx, d.rest)
	if err != nil || day.ID == d.rest.Recording {
		return err
	}
	entered := wire.DayEntered{Recording: day.ID, Created: day.FirstEntry()}
	entered.Advance(&d.rest)
	d.reader.day.Store(uint64(day.ID))
	if !d.open.Days {
		return nil
	}
	return wire.Send(d.conn, wire.Day, entered)
}

// sendDay sends the present day's part of the range. rolled means that the range goes on in a later day.
func (d *daysReplay) sendDay(ctx context.Context) (rolled bool, err error) {
	s := d.service
	replica, err := s.Plane.Replica(d.rest.Recording)
	if err != nil {
		return false, err
	}
	defer replica.Release()
	reached := func(cursor catalog.Cursor) {
		d.rest.From = cursor
		d.reader.sent.Store(uint64(cursor.Position))
	}
	err = s.whilePermitted(ctx, d.caller, access.Read, d.rest.Recording, func(ctx context.Context) (err error) {
		rolled, err = replica.Replay(ctx, d.conn, d.rest, d.open, reached)
		return err
	})
	return rolled && err == nil, err
}
