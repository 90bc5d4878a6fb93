package trial

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

// meter follows the trades as any consumer would, and times each from when its order was sent.
type meter struct {
	stop func() error

	mu      sync.Mutex
	latency *hdrhistogram.Histogram // of the present phase, in microseconds
	began   time.Time
	orders  client.Position
	rows    []string
}

const meterRow = "%-16s %9s %9s %9s %9s %9s\n"

func startMeter(ctx context.Context, c *client.Client) (*meter, error) {
	reader, err := c.ReplayName(ctx, marketName.TradesChannel(), client.ReplayOptions{Follow: true})
	if err != nil {
		return nil, err
	}
	m := &meter{latency: hdrhistogram.New(1, time.Hour.Microseconds(), 3), began: time.Now()}
	ctx, cancel := context.WithCancel(ctx)
	failure := make(chan error, 1)
	go func() {
		err := m.followThroughLosses(ctx, c, reader)
		if ctx.Err() != nil {
			err = nil
		}
		failure <- err
	}()
	m.stop = sync.OnceValue(func() error {
		cancel()
		return <-failure
	})
	return m, nil
}

// followThroughLosses closes the reader.
func (m *meter) followThroughLosses(ctx context.Context, c *client.Client, reader *client.Reader) error {
	for {
		err := m.follow(ctx, reader)
		reader.Close()
		from, lost := market.LostFrom(err)
		if !lost {
			return err
		}
		rest := client.ReplayOptions{From: &client.Cursor{Position: from}, Follow: true}
		if reader, err = c.ReplayName(ctx, marketName.TradesChannel(), rest); err != nil {
			return err
		}
	}
}

func (m *meter) follow(ctx context.Context, reader *client.Reader) error {
	for trade, err := range reader.Messages(ctx) {
		if err != nil {
			return fmt.Errorf("following the trades: %w", err)
		}
		sent, err := book.SentOf(trade.Data)
		if err != nil {
			return err
		}
		m.mu.Lock()
		_ = m.latency.RecordValue(time.Since(time.Unix(0, int64(sent))).Microseconds()) // out of range only if the clock was set
		m.mu.Unlock()
	}
	return nil
}

// endPhase notes what happened since the last call. orders is how many are recorded by now.
func (m *meter) endPhase(name string, orders client.Position) {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := func(percentile float64) string {
		if m.latency.TotalCount() == 0 {
			return "-"
		}
		return fmt.Sprintf("%.2f", float64(m.latency.ValueAtPercentile(percentile))/1000)
	}
	rate := uint64(float64(orders-m.orders) / time.Since(m.began).Seconds())
	m.rows = append(m.rows, fmt.Sprintf(meterRow, name, commas(rate), commas(uint64(m.latency.TotalCount())), at(50), at(99), at(100)))
	m.orders, m.began = orders, time.Now()
	m.latency.Reset()
}

func (m *meter) print(out io.Writer) {
	fmt.Fprintf(out, "\n%66s\n"+meterRow, "order-to-trade latency, ms", "PHASE", "ORDERS/S", "TRADES", "P50", "P99", "MAX")
	for _, row := range m.rows {
		fmt.Fprint(out, row)
	}
	fmt.Fprintln(out)
}
