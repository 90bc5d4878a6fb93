package supply

import (
	"context"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// gatherLimit is how long the first of a stream's connections waits for the others.
const gatherLimit = 5 * time.Second

// gatherings has the streams whose connections have not all come. Each of its methods takes its lock.
type gatherings struct {
	mu      sync.Mutex
	waiting map[string]*gathering
}

// gathering is the connections of one stream. The last to come serves it.
type gathering struct {
	lanes    wire.Lanes
	arrived  int
	complete chan struct{}
	done     chan struct{}
	err      error // set before done is closed
}

// Serve takes one of the connections of a standby's stream, and returns when that stream has ended.
func (s *Supplier) Serve(ctx context.Context, conn *transport.Conn, open wire.SupplyOpen) error {
	g, isLast, err := s.gatherings.join(conn, open)
	if err != nil {
		return err
	}
	if isLast {
		g.err = s.serve(ctx, &g.lanes, open.Standby)
		close(g.done)
		return g.err
	}
	select {
	case <-g.complete:
	case <-ctx.Done():
	case <-time.After(gatherLimit):
	}
	s.gatherings.giveUp(open.Stream, g)
	<-g.done
	return g.err
}

func (all *gatherings) join(conn *transport.Conn, open wire.SupplyOpen) (g *gathering, isLast bool, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	g = all.waiting[open.Stream]
	if g == nil {
		g = &gathering{complete: make(chan struct{}), done: make(chan struct{})}
		g.lanes.Conns = make([]*transport.Conn, wire.LaneCount)
	}
	if open.Lane < 0 || open.Lane >= wire.LaneCount || g.lanes.Conns[open.Lane] != nil {
		return nil, false, fault.New(fault.Invalid, "a standby's stream has lanes 0 to %d, each once", wire.LaneCount-1)
	}
	g.lanes.Conns[open.Lane] = conn
	g.arrived++
	if g.arrived == wire.LaneCount {
		delete(all.waiting, open.Stream)
		close(g.complete)
		return g, true, nil
	}
	if all.waiting == nil {
		all.waiting = map[string]*gathering{}
	}
	all.waiting[open.Stream] = g
	return g, false, nil
}

// giveUp ends a gathering, unless it is complete or has been given up.
func (all *gatherings) giveUp(stream string, g *gathering) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.waiting[stream] != g {
		return
	}
	delete(all.waiting, stream)
	g.err = fault.New(fault.Unavailable, "only %d of the standby's %d connections have come", g.arrived, wire.LaneCount)
	close(g.done)
}
