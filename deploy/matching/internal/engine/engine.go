// Package engine runs one replica of a market's book. Every engine matches every order. The one
// that holds the lease also publishes the trades and saves snapshots.
package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

const (
	snapshotName = "book"
	// maxUnstored is how many trades may wait to be stored before matching waits too.
	maxUnstored = 1 << 20
)

// Config describes an engine.
type Config struct {
	Market market.Name
	Name   string
	// Takeover is how long the active engine may be silent before a standby takes over.
	Takeover      time.Duration
	SnapshotEvery time.Duration
	// Report is called from several goroutines.
	Report func(market.Event)
}

type engine struct {
	Config
	client *client.Client
	// lease is never rolled. The orders and trades may be, so their ids are looked up at each use.
	lease client.RecordingID
	// knownLoss is the newest one from before the book was begun.
	knownLoss time.Time
	// matched is rung when there are new trades.
	matched chan struct{}
	started bool

	mu     sync.Mutex
	book   *book.Book
	cursor client.Cursor // of the first order that book has not seen
	// unstored is the trades numbered from stored up to book.Trades(). A standby keeps them too,
	// since the active engine may die before it has published them.
	unstored []book.Trade
	stored   book.TradeNumber
}

var errClosed = errors.New("the market is closed")

// Run returns nil once the orders recording is stopped and every trade is stored. It waits out an
// outage of any length, and builds its book anew after a loss.
func Run(ctx context.Context, c *client.Client, config Config) error {
	ctx = client.PrimaryOnly(ctx) // a standby's lease would look abandoned
	for {
		e := &engine{Config: config, client: c, matched: make(chan struct{}, 1)}
		err := e.run(ctx)
		// A loss that stops it from starting, such as that of a snapshot's orders, would only come again.
		if !errors.Is(err, client.ErrLost) || !e.started || ctx.Err() != nil {
			return err
		}
		e.Report(market.Event{What: market.Lost, Had: uint64(e.cursor.Position), Detail: err.Error()})
	}
}

func (e *engine) run(ctx context.Context) error {
	lease, err := e.Market.Lease(ctx, e.client)
	if err != nil {
		return err
	}
	e.lease, e.knownLoss = lease.ID, newestLoss(lease)
	if lease.Retention == (client.Retention{}) {
		e.warn(fmt.Errorf("heartbeats are kept for ever; have an admin run \"clusterctl retain %s --size 1MiB\"",
			lease.Channel))
	}
	orders, err := e.restore(ctx)
	if err != nil {
		return err
	}
	defer orders.Close()
	e.started = true
	e.Report(market.Event{What: market.Started, At: uint64(e.cursor.Position)})

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return e.match(ctx, orders) })
	group.Go(func() error { return e.serve(ctx) })
	if err := group.Wait(); !errors.Is(err, errClosed) {
		return err
	}
	e.Report(market.Event{What: market.Finished, At: uint64(e.cursor.Position), Book: new(e.book.Summary())})
	return nil
}

// restore loads the newest snapshot, if there is one, and opens the orders that follow it.
func (e *engine) restore(ctx context.Context) (*client.Reader, error) {
	e.book = book.New()
	orders, err := e.Market.Orders(ctx, e.client)
	if err != nil {
		return nil, err
	}
	snapshot, err := e.client.LoadSnapshot(ctx, orders.ID, snapshotName)
	if err == nil {
		defer snapshot.Close()
		e.cursor = snapshot.Cursor
		e.book, err = book.Restore(snapshot)
	} else if errors.Is(err, client.ErrNotFound) {
		err = nil
	}
	if err != nil {
		return nil, fmt.Errorf("loading the newest snapshot: %w", err)
	}
	e.stored = e.book.Trades() // a snapshot is saved only once its trades are stored
	return e.client.ReplayName(ctx, e.Market.OrdersChannel(), client.ReplayOptions{From: new(e.cursor), Follow: true})
}

func (e *engine) match(ctx context.Context, orders *client.Reader) error {
	for live := false; ; {
		order, err := orders.Next(ctx)
		switch {
		case errors.Is(err, io.EOF):
			if err := e.awaitStored(ctx, e.book.Trades()); err != nil {
				return err
			}
			return errClosed
		case market.Outage(err) && ctx.Err() == nil:
			e.warn(err)
			continue
		case err != nil:
			return fmt.Errorf("reading orders: %w", err)
		}
		if !live && orders.State() == client.ReaderLive {
			live = true
			e.Report(market.Event{What: market.Live, At: uint64(order.Position)})
		}
		waiting := e.apply(order.Data, orders.Cursor())
		if waiting > 0 && !orders.Buffered() || waiting >= maxUnstored {
			select {
			case e.matched <- struct{}{}:
			default:
			}
		}
		if waiting >= maxUnstored {
			if err := e.awaitStored(ctx, e.book.Trades()); err != nil {
				return err
			}
		}
	}
}

func (e *engine) apply(order []byte, next client.Cursor) (waiting int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	trades, _ := e.book.Apply(order)
	for _, trade := range trades {
		if trade.Number >= e.stored {
			e.unstored = append(e.unstored, trade)
		}
	}
	e.cursor = next
	return len(e.unstored)
}

// noteStored forgets the trades below a number, and returns the highest such number yet.
func (e *engine) noteStored(below book.TradeNumber) book.TradeNumber {
	e.mu.Lock()
	defer e.mu.Unlock()
	if below > e.stored {
		e.unstored, e.stored = e.unstored[min(int(below-e.stored), len(e.unstored)):], below
	}
	return e.stored
}

// unstoredFrom returns the trades from a number on. They are never overwritten.
func (e *engine) unstoredFrom(first book.TradeNumber) []book.Trade {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.unstored[min(int(first-e.stored), len(e.unstored)):]
}

func (e *engine) awaitStored(ctx context.Context, below book.TradeNumber) error {
	for e.noteStored(0) < below {
		if err := pause(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (e *engine) warn(err error) { e.Report(market.Event{What: market.Warning, Detail: err.Error()}) }

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
