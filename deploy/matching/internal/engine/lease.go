package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

// The lease only decides who should publish. That no trade is missed or repeated rests on the
// producer name alone, so no clock has to be right.
const (
	producerName = "engine"
	// beats is how many heartbeats go into Config.Takeover.
	beats = 10
)

var errDeposed = errors.New("another engine has taken the lease")

// serve alternates between standing by and being the active engine.
func (e *engine) serve(ctx context.Context) error {
	for {
		next, err := e.standBy(ctx)
		if err == nil {
			err = e.lead(ctx, next)
			if ctx.Err() == nil && (market.Outage(err) || errors.Is(err, errDeposed)) {
				e.Report(market.Event{What: market.Standby, Detail: err.Error()})
				continue
			}
		}
		if !market.Outage(err) || ctx.Err() != nil {
			return err
		}
		e.warn(err)
	}
}

// standBy returns the position of this engine's next heartbeat, once it has won the lease. It counts
// answers that show no heartbeat rather than time, so that neither an outage of the cluster nor a
// pause of its own looks like the death of the active engine.
func (e *engine) standBy(ctx context.Context) (client.Position, error) {
	var end client.Position
	for missed := 0; ; missed++ {
		trades, err := e.Market.Trades(ctx, e.client)
		if err != nil {
			return 0, err
		}
		lease, err := e.describeLease(ctx)
		if err != nil {
			return 0, err
		}
		e.noteStored(book.TradeNumber(trades.End))
		if lease.End != end {
			end, missed = lease.End, 0
		}
		if missed >= beats || end == 0 {
			// Of all who bid for this position, a late heartbeat included, exactly one gets it.
			if err := e.client.AppendAt(ctx, e.lease, end, []byte(e.Name)); !errors.Is(err, client.ErrConflict) {
				return end + 1, err
			}
		}
		if err := pause(ctx, e.Takeover/beats); err != nil {
			return 0, err
		}
	}
}

// lead does the active engine's work until the lease is lost.
func (e *engine) lead(ctx context.Context, next client.Position) error {
	lease, err := e.client.Publisher(ctx, e.lease, client.PublisherOptions{Expect: &next})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	defer lease.Close(ctx)
	renew := func() error {
		_, err := lease.Publish(ctx, []byte(e.Name))
		if errors.Is(err, client.ErrConflict) {
			return errDeposed
		}
		return err
	}
	group.Go(func() error { return every(ctx, e.Takeover/beats, renew) })
	group.Go(func() error {
		for {
			// A predecessor that was slow to claim the name may fence this engine, though it has no lease.
			// So does a switch of sites.
			if err := e.publish(ctx, renew); !errors.Is(err, client.ErrFenced) {
				return err
			}
			if err := renew(); err != nil {
				return err
			}
		}
	})
	group.Go(func() error {
		var saved client.Cursor
		return every(ctx, e.SnapshotEvery, func() error {
			if err := renew(); err != nil {
				return err
			}
			// Trading can go on without a snapshot, but a missing right will not mend itself.
			err := e.snapshot(ctx, &saved)
			if errors.Is(err, client.ErrForbidden) || errors.Is(err, client.ErrLost) {
				return err
			}
			if err != nil && ctx.Err() == nil {
				e.warn(err)
			}
			return nil
		})
	})
	return group.Wait()
}

func every(ctx context.Context, interval time.Duration, work func() error) (err error) {
	for err == nil {
		if err = pause(ctx, interval); err == nil {
			err = work()
		}
	}
	return err
}

// publish claims the name, which fences the former engine and tells how many trades are stored, and
// publishes the rest.
func (e *engine) publish(ctx context.Context, renew func() error) error {
	trades, err := e.Market.Trades(ctx, e.client)
	if err != nil {
		return err
	}
	var acknowledged book.TradeNumber
	onAck := func(_ client.Position, count int) {
		acknowledged += book.TradeNumber(count)
		e.noteStored(acknowledged)
	}
	options := client.PublisherOptions{Name: producerName, UntilPromotion: true, OnAck: onAck}
	publisher, err := e.client.Publisher(ctx, trades.ID, options)
	if err != nil {
		return err
	}
	defer publisher.Close(ctx)
	next := book.TradeNumber(publisher.Next())
	acknowledged = next
	// The lease may have passed on between winning it and the claim.
	if err := renew(); err != nil {
		return err
	}
	// The publisher ends at any later promotion, so no loss can come unnoticed between this and a trade.
	if _, err := e.describeLease(ctx); err != nil {
		return err
	}
	if known := e.noteStored(next); known > next {
		return fmt.Errorf("%s should hold %d trades, but the engines have stored %d in it; it was cut, or something else writes to it", trades.Channel, known, next)
	}
	e.Report(market.Event{What: market.Active, At: uint64(next)})
	idle := time.NewTicker(e.Takeover / beats)
	defer idle.Stop()
	var message []byte
	for {
		for _, trade := range e.unstoredFrom(next) {
			message = trade.Append(message[:0])
			if _, err := publisher.PublishAsync(ctx, message); err != nil {
				return err
			}
			next++
		}
		select {
		case <-e.matched:
		case <-idle.C:
			// A failure must show even if no trade follows it.
			if err := publisher.Flush(ctx); err != nil {
				return err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (e *engine) snapshot(ctx context.Context, saved *client.Cursor) error {
	e.mu.Lock()
	cursor, state := e.cursor, e.book.State()
	e.mu.Unlock()
	if cursor == *saved {
		return nil
	}
	// An engine that starts from this snapshot can never make the trades before it.
	if err := e.awaitStored(ctx, state.Trades); err != nil {
		return err
	}
	orders, err := e.Market.Orders(ctx, e.client)
	if err != nil {
		return err
	}
	encoded := io.MultiReader(bytes.NewReader(state.Encode()), lossCheck{ctx, e})
	if _, err := e.client.SaveSnapshot(ctx, orders.ID, snapshotName, cursor, encoded); err != nil {
		return fmt.Errorf("saving a snapshot: %w", err)
	}
	*saved = cursor
	e.Report(market.Event{What: market.Snapshot, At: uint64(cursor.Position)})
	return nil
}
