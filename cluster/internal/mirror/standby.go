package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	// supplySilence outlasts the wait of a source's member for a new leader.
	supplySilence = 2 * time.Second
	echoEvery     = 100 * time.Millisecond
	wantsPerFrame = 32 << 10 // bytes
)

// errJobOver ends a standby's job, once the cluster has taken over or has another source.
var errJobOver = errors.New("the cluster is no longer this source's standby")

// standby is the only writer of a standby's recordings and of their entries. It is for one goroutine, unless a field
// says otherwise.
type standby struct {
	mirror *Mirror
	epoch  *epoch.Epoch
	since  catalog.Index // the entry that made the cluster this source's standby
	born   time.Time     // where the clock begins that is echoed
	// addresses has the source's present members, which the catalog may not know of. failed is the one that was read last.
	addresses []string
	failed    catalog.MemberID
	// leases is for the goroutine that renews them.
	leases standbyLeases

	// The rest belongs to one attempt.
	source *source
	conn   *transport.Conn // the first lane, on which the standby speaks
	frames *wire.LaneReader
	// theirs is the picture of the source's catalog. Any goroutine may read it.
	theirs atomic.Pointer[catalog.Catalog]
	// unsettled has the recordings whose entries here may have to change.
	unsettled map[catalog.RecordingID]bool
	// othersAsOf is the picture whose consumers, events and the like the catalog has.
	othersAsOf *catalog.Catalog
	// delays is the terms under which the delayed changes were last looked at, and dueAt is when the next one is due.
	delays delayTerms
	dueAt  batch.Time
	// awaited is a recording whose delayed change waits for an operator, or 0.
	awaited catalog.RecordingID
	// misplaced is set when a copy's end has moved by other means than the stream.
	misplaced bool
	fenced    bool // the source has said that it is
	fronts    frontWork
	window    window
	copies    []wire.Copy
	echoedAt  time.Time
}

// copySite is the job of a standby.
func (m *Mirror) copySite(ctx context.Context, e *epoch.Epoch) {
	site := m.Plane.Reconciled().Site
	k := &standby{mirror: m, epoch: e, since: site.Since, born: time.Now()}
	m.seeSite(func(v *siteView) { *v = siteView{began: k.born} })
	defer m.seeSite(func(v *siteView) { *v = siteView{} })
	if site.Rejoining && e.Number < site.Since {
		return // producers may still be at work, so this epoch is about to end
	}
	log := m.Log.With().Str("source", string(site.Partner.Cluster)).Logger()
	attempt := func() error {
		err := k.attempt(ctx)
		if errors.Is(err, errJobOver) {
			return nil
		}
		if errors.Is(err, errAskAgain) {
			// That is routine, and shows only if no turn ends for a while.
			m.seeSite(func(v *siteView) { v.noteRestart() })
		}
		return err
	}
	keepTrying(ctx, log, "the standby is held up", attempt, func(err error) {
		m.seeSite(func(v *siteView) { v.noteSetback(err) })
	})
}

func (k *standby) ours() *catalog.Catalog { return k.mirror.Plane.Reconciled() }

// attempt copies from one member of the source until something fails.
func (k *standby) attempt(ctx context.Context) error {
	if err := awaitTakeover(ctx, k.epoch); err != nil {
		return err
	}
	if err := k.dial(ctx); err != nil {
		return err
	}
	defer k.source.close()
	if err := k.enrol(ctx); err != nil {
		return err
	}
	lanes, member, err := wire.SourceOf(k.source.client).OpenSupply(ctx, k.mirror.Self.Cluster(), k.failed)
	if err != nil {
		return unheard(err)
	}
	k.frames = wire.NewLaneReader(ctx, lanes, supplySilence)
	defer k.frames.Close()
	stopWatching := context.AfterFunc(ctx, lanes.Close)
	defer stopWatching()
	k.beginAttempt(lanes.Conns[0])
	k.mirror.seeSite(func(v *siteView) { v.member = member.Name() })

	ctx, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer cancel()
	if err := k.compare(ctx); err != nil {
		return err
	}
	helpers.Go(func() { k.keepLeased(ctx) })
	helpers.Go(func() { k.keepFetchingFronts(ctx) })
	for err == nil {
		err = k.receive(ctx)
	}
	if !errors.Is(err, errAskAgain) {
		k.failed = member
	}
	return err
}

// awaitTakeover returns once every recording has started in an epoch, or says why one cannot.
func awaitTakeover(ctx context.Context, e *epoch.Epoch) error {
	ctx, cancel := context.WithTimeout(ctx, epoch.LeaderWait)
	defer cancel()
	if e.AwaitAllStarted(ctx) == nil {
		return nil
	}
	if blocked := e.Blocked(); len(blocked) > 0 {
		id := slices.Min(slices.Collect(maps.Keys(blocked)))
		return fault.New(fault.Blocked, "recording %d is blocked: %s", id, blocked[id])
	}
	return fault.New(fault.Unavailable, "the leader is still taking over")
}

func (k *standby) dial(ctx context.Context) (err error) {
	partner := k.ours().Site.Partner
	partner.Addresses = withAddresses(partner.Addresses, k.addresses)
	k.source, err = k.mirror.dialPartner(ctx, partner)
	if err != nil {
		return markUnheard(err)
	}
	k.addresses = k.source.addresses
	return nil
}

func (k *standby) beginAttempt(conn *transport.Conn) {
	k.conn = conn
	k.theirs.Store(&catalog.Catalog{})
	k.unsettled = map[catalog.RecordingID]bool{}
	k.othersAsOf = k.ours()
	k.window = window{}
	k.fenced = false
	k.fronts.reset()
}

// read returns the source's next frame.
func (k *standby) read() (transport.FrameType, []byte, error) {
	t, payload, err := k.frames.Read()
	if errors.Is(err, fault.Standby) {
		return 0, nil, errAskAgain // the source has changed its part, and the next attempt finds out how
	}
	return t, payload, unheard(err)
}

// compare reads the source's whole catalog, does what can be done without any messages, and says which it wants.
func (k *standby) compare(ctx context.Context) error {
	for {
		t, payload, err := k.read()
		if err != nil {
			return err
		}
		if t == wire.Turn {
			break
		}
		if t != wire.Update {
			return wire.Unexpected(t)
		}
		if err := k.takeUpdate(payload); err != nil {
			return err
		}
	}
	for r := range k.ours().Recordings.All() {
		k.unsettled[r.ID] = true
	}
	if err := k.whileWriting(ctx, func() error { return k.settleAtFirst(ctx) }); err != nil {
		return err
	}
	k.misplaced = false
	return k.sendWants()
}

// sendWants names each recording up to the standby's last that is not whole here.
func (k *standby) sendWants() error {
	ours := k.ours()
	var wants api.Ends
	for theirs := range k.theirs.Load().Recordings.All() {
		r := ours.Recordings.Get(theirs.ID)
		switch {
		case r == nil:
		case r.Delayed.HoldsUp():
			wants = wants.With(catalog.End{Recording: r.ID, At: wire.HeldUp})
		case !r.Stopped:
			wants = wants.With(catalog.End{Recording: r.ID, At: k.endOf(r)})
		}
		if len(wants) >= wantsPerFrame {
			if err := k.conn.Send(wire.Wants, wants); err != nil {
				return unheard(err)
			}
			wants = wants[:0]
		}
	}
	wants = wants.With(catalog.End{At: batch.Position(ours.LastRecording)})
	if err := k.conn.Send(wire.Wants, wants); err != nil {
		return unheard(err)
	}
	return k.sendEcho()
}

func (k *standby) sendEcho() error {
	k.echoedAt = time.Now()
	echo := wire.EchoFields(k.echoedAt.Sub(k.born))
	return unheard(k.conn.Post(wire.Echo, echo[:]))
}

// receive waits for one frame and acts on it.
func (k *standby) receive(ctx context.Context) error {
	t, payload, err := k.read()
	if err != nil {
		return err
	}
	if time.Since(k.echoedAt) >= echoEvery {
		if err := k.sendEcho(); err != nil {
			return err
		}
	}
	switch t {
	case wire.Update:
		return k.takeUpdate(payload)
	case wire.Copies:
		return k.whileWriting(ctx, func() error { return k.takeCopies(ctx, payload) })
	case wire.Turn:
		return k.takeTurn(ctx, payload)
	}
	return wire.Unexpected(t)
}

// whileWriting does some work unless the cluster has been promoted meanwhile, and keeps that from happening during it.
func (k *standby) whileWriting(ctx context.Context, work func() error) error {
	if !k.mirror.writing.Take(ctx) {
		return context.Cause(ctx)
	}
	defer k.mirror.writing.Release()
	if k.mirror.Store.Applied().Site.Since != k.since {
		return errJobOver
	}
	return work()
}

// takeUpdate only notes what has changed. The rest of that catalog may still be on its way.
func (k *standby) takeUpdate(payload []byte) error {
	update, err := catalog.DecodeUpdate(payload)
	if err != nil {
		return err
	}
	k.theirs.Store(k.theirs.Load().Updated(update))
	ours := k.ours()
	for _, r := range update.Recordings.Put {
		k.unsettled[r.ID] = true
		// The day that is being copied stands in for the newest, which has all that belongs to the channel.
		if day := ours.NewestOfChain(r.Chain); day != nil && r.Chain != 0 {
			k.unsettled[day.ID] = true
		}
	}
	for _, id := range update.Recordings.Gone {
		k.unsettled[catalog.RecordingID(id)] = true
	}
	return nil
}

// takeCopies writes a frame's batches. It always writes a front part of them, so that the standby has nothing without
// what came before it.
func (k *standby) takeCopies(ctx context.Context, payload []byte) (err error) {
	k.copies, err = wire.ParseCopies(k.copies[:0], payload)
	if err != nil {
		return fromSource(err)
	}
	var newest catalog.RecordingID
	for _, c := range k.copies {
		newest = max(newest, c.Recording)
	}
	for rest := k.copies; len(rest) > 0; {
		if err := k.settle(ctx, newest); err != nil {
			return err
		}
		written, err := k.writeFront(ctx, rest)
		if err != nil {
			return err
		}
		if written == 0 {
			return fault.New(fault.Conflict, "the source has sent messages of recording %d, which cannot take them",
				rest[0].Recording)
		}
		rest = rest[written:]
	}
	return k.window.slide(ctx)
}

// writeFront writes copies up to the first whose recording is not active yet, and returns how many that was.
func (k *standby) writeFront(ctx context.Context, copies []wire.Copy) (written int, err error) {
	ours := k.ours()
	var order []*catalog.Recording
	groups := map[catalog.RecordingID][]batch.Batch{}
	for _, c := range copies {
		if groups[c.Recording] == nil {
			r := ours.Recordings.Get(c.Recording)
			if r == nil || r.Relay == nil {
				break
			}
			order = append(order, r)
		}
		groups[c.Recording] = append(groups[c.Recording], c.Batch)
		written++
	}
	for _, r := range order {
		replica, err := k.mirror.Plane.Replica(r.ID)
		if err != nil {
			return 0, err
		}
		err = k.window.write(ctx, replica, groups[r.ID])
		replica.Release()
		if err != nil {
			return 0, err
		}
		if k.endOf(r) == r.Relay.Until {
			k.unsettled[r.ID] = true
		}
	}
	return written, nil
}

// endOf returns where a recording ends on this leader.
func (k *standby) endOf(r *catalog.Recording) batch.Position {
	if replica := k.mirror.Plane.Opened(r.ID); !r.Stopped && replica != nil {
		return replica.Log().End()
	}
	return r.Settled()
}

func (k *standby) takeTurn(ctx context.Context, payload []byte) error {
	turn, err := wire.Decode[wire.TurnEnded](payload)
	if err != nil {
		return err
	}
	if turn.Drained {
		k.frames.Rewind()
	}
	arrived := time.Now()
	err = k.whileWriting(ctx, func() error {
		k.noticeDue(turn.Final)
		k.noticeFronts()
		if err := k.settle(ctx, turn.Begun); err != nil || !turn.Drained {
			return err
		}
		return k.settleOthers(ctx, turn.Begun)
	})
	if err != nil {
		return err
	}
	heldUp, err := k.judgeWithheld(turn.Withheld)
	if err != nil {
		return err
	}
	if k.awaited != 0 {
		heldUp.problem = fmt.Sprintf("recording %d has messages that the source lacks and that are only in the cold store; "+
			"save them with \"clusterctl replay\", and then give them up with \"clusterctl standby catch-up\"", k.awaited)
	}
	isWhole := turn.Drained && len(k.fronts.list()) == 0
	k.mirror.seeSite(func(v *siteView) {
		v.noteTurn(turn, k.born, arrived, heldUp)
		v.drained = isWhole
	})
	if !turn.Drained {
		return nil
	}
	return k.goOnSwitching(ctx, turn.Final, heldUp)
}
