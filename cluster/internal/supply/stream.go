package supply

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	// turnLimit is how long a turn sends before it looks for a newer moment.
	turnLimit = 200 * time.Millisecond
	// The pause between turns is short while there are messages, and grows while there are none.
	shortestPause = 5 * time.Millisecond
	longestPause  = 50 * time.Millisecond
	// wantsLimit leaves a standby time to compare a large catalog with its own, and to set messages aside.
	wantsLimit = 5 * time.Minute
	// silenceLimit outlasts a slow sync on the standby, during which it says nothing.
	silenceLimit = 90 * time.Second
)

// stream is one standby's stream.
type stream struct {
	supplier *Supplier
	lanes    *wire.Lanes
	conn     *transport.Conn // the first of those, on which the standby speaks
	standby  catalog.ClusterID
	sender   sender
	echo     atomic.Pointer[echo]
}

// echo is a reading of the standby's clock, and when it came.
type echo struct {
	clock   time.Duration
	arrived time.Time
}

// serve supplies a standby until a connection fails, or this member cannot go on.
func (s *Supplier) serve(ctx context.Context, lanes *wire.Lanes, standby catalog.ClusterID) error {
	conn := lanes.Conns[0]
	st := &stream{supplier: s, lanes: lanes, conn: conn, standby: standby, sender: newSender(s.Plane, lanes)}
	defer st.sender.close()
	// A deposed leader could show the standby an older catalog than it has seen, as if the source had gone back.
	_, c, err := st.lookAtLeader(ctx, api.AskMoment{Confirm: true})
	if err != nil {
		return err
	}
	for _, lane := range lanes.Conns {
		if err := wire.Send(lane, wire.Opened, wire.SupplyOpened{}); err != nil {
			return err
		}
	}
	if err := st.sender.sendCatalog(c); err != nil {
		return err
	}
	if err := st.endTurn(wire.TurnEnded{}); err != nil {
		return err
	}
	if err := st.takeWants(); err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for st.takeEcho() == nil {
		}
		if ctx.Err() == nil {
			lanes.Close() // which ends a send that the standby no longer reads
		}
		cancel()
	})
	err = st.takeTurns(ctx)
	// The door reads the connection as it closes it, and only one goroutine may.
	cancel()
	_ = conn.SetReadDeadline(time.Now())
	reading.Wait()
	return err
}

// lookAtLeader returns a moment, and a catalog that is no older.
func (st *stream) lookAtLeader(ctx context.Context, ask api.AskMoment) (api.Moment, *catalog.Catalog, error) {
	moment, err := st.supplier.askMoment(ctx, ask)
	if err != nil {
		return api.Moment{}, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lagLimit)
	defer cancel()
	c, err := st.supplier.Plane.Await(ctx, moment.Index)
	if err != nil {
		return api.Moment{}, nil, err
	}
	return moment, c, checkMaySupply(c, st.standby)
}

// takeWants reads which of the recordings that the standby knows of it lacks something of. The last of the list
// names no recording, and its position is the standby's last id.
func (st *stream) takeWants() error {
	_ = st.conn.SetReadDeadline(time.Now().Add(wantsLimit)) // a closed connection fails the read anyway
	for {
		t, payload, err := st.conn.Read()
		if err != nil {
			return err
		}
		if t != wire.Wants {
			return wire.Unexpected(t)
		}
		wants, err := api.Ends(payload).Read()
		if err != nil {
			return err
		}
		for _, want := range wants {
			if want.Recording == 0 {
				st.sender.begun = catalog.RecordingID(want.At)
				_ = st.conn.SetReadDeadline(time.Time{})
				return st.takeEcho()
			}
			if !st.sender.catalog.Recordings.Contains(want.Recording) {
				return fault.New(fault.Invalid, "the standby wants recording %d, which it was not told of", want.Recording)
			}
			st.sender.follow(want.Recording, want.At)
		}
	}
}

func (st *stream) takeEcho() error {
	silent := time.AfterFunc(silenceLimit, st.lanes.Close)
	defer silent.Stop()
	t, payload, err := st.conn.Read()
	if err != nil {
		return err
	}
	if t != wire.Echo {
		return wire.Unexpected(t)
	}
	clock, err := wire.ParseEcho(payload)
	st.echo.Store(&echo{clock, time.Now()})
	return err
}

func (st *stream) takeTurns(ctx context.Context) error {
	for pause := shortestPause; ; {
		heard := st.echo.Load()
		began := time.Now()
		moment, c, err := st.lookAtLeader(ctx, api.AskMoment{})
		if err != nil {
			return err
		}
		asking := time.Since(began)
		before := st.sender.sent
		ended, err := st.sender.sendUpTo(ctx, c, moment, began.Add(turnLimit))
		if err != nil {
			return err
		}
		ended.Echo = heard.clock + began.Sub(heard.arrived)
		ended.Final = ended.Drained && moment.Final && c.Site.HandsOverTo(st.standby)
		if err := st.endTurn(ended); err != nil {
			return err
		}
		if !ended.Drained {
			continue
		}
		pause = min(2*pause, longestPause)
		if st.sender.sent != before || !c.Site.TakesWrites() {
			// A moment costs the leader more the more recordings are active, and should take little of its time.
			pause = min(max(shortestPause, 10*asking), longestPause)
		}
		if !wait.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

func (st *stream) endTurn(ended wire.TurnEnded) error {
	encoded, _ := json.Marshal(ended) // plain fields
	err := st.lanes.Send(wire.Turn, encoded)
	if ended.Drained {
		st.lanes.Rewind()
	}
	return err
}

// ageAt returns how old something is at a moment.
func ageAt(moment api.Moment, then batch.Time) time.Duration {
	return max(time.Duration(moment.Time-then), 0)
}
