package plane

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const retryOpenAfter = 2 * time.Second

// doors are locks that let one goroutine at a time open or close a stopped recording. Recordings share them.
type doors [64]sync.Mutex

func (d *doors) of(id catalog.RecordingID) *sync.Mutex {
	return &d[int(id%catalog.RecordingID(len(d)))]
}

// awaitAll returns once whoever was opening or closing a recording has finished.
func (d *doors) awaitAll() {
	for i := range d {
		d[i].Lock()
		defer d[i].Unlock()
	}
}

// Replica returns this member's copy of a recording, and opens it if it is at rest. It stays open until
// the caller calls Release.
func (p *Plane) Replica(id catalog.RecordingID) (*Replica, error) {
	r, err := p.wake(id)
	if err != nil {
		return nil, fault.New(fault.Unavailable, "%s cannot %v", p.self.Name(), err)
	}
	if r != nil {
		return r, nil
	}
	if _, err := p.store.Applied().Recording(id); err != nil {
		return nil, err
	}
	return nil, fault.New(fault.Unavailable, "%s has not opened recording %d yet", p.self.Name(), id)
}

// Opened returns a recording's replica if it is open, as an active one's always is, and otherwise nil. Nothing
// keeps it open, so it serves only for what it has in memory. It takes p.mu.
func (p *Plane) Opened(id catalog.RecordingID) *Replica { return p.findReplica(id) }

// Bytes is the size of this member's segments of a recording. It opens nothing.
func (p *Plane) Bytes(id catalog.RecordingID) int64 {
	if r := p.findReplica(id); r != nil {
		return r.log.Bytes()
	}
	rest, _ := p.Resting(id)
	return rest.Bytes
}

// HistoryBytes is Bytes with the recording's cold part. It never counts a segment twice, since retention goes by it.
func (p *Plane) HistoryBytes(id catalog.RecordingID) int64 {
	if r := p.findReplica(id); r != nil {
		return r.log.HistoryBytes()
	}
	rest, resting := p.Resting(id)
	if !resting {
		return 0
	}
	if r := p.Reconciled().Recordings.Get(id); r != nil && ledger.ShapeOf(r) == rest.Shape {
		return r.ColdBytes + rest.Bytes
	}
	return rest.Bytes
}

// useIfOpen is Replica, except that it returns nil rather than open anything. It takes p.mu.
func (p *Plane) useIfOpen(id catalog.RecordingID) *Replica {
	p.mu.RLock()
	defer p.mu.RUnlock()
	r := p.replicas[id]
	if r != nil {
		r.users.Add(1)
		r.uses.Add(1)
	}
	return r
}

// whileOpen calls do and keeps the replica open meanwhile, unless it has been closed. It takes p.mu.
func (r *Replica) whileOpen(do func() error) error {
	now := r.plane.useIfOpen(r.id)
	if now == nil {
		return nil
	}
	defer now.Release()
	if now != r {
		return nil
	}
	return do()
}

// wake is Replica, except that it fails with the disk's own error, and returns nil for a recording that is not open,
// at rest or in the backlog. It takes the recording's door, unless the recording is open.
func (p *Plane) wake(id catalog.RecordingID) (*Replica, error) {
	if r := p.useIfOpen(id); r != nil {
		return r, nil
	}
	door := p.doors.of(id)
	door.Lock()
	defer door.Unlock()
	if r := p.useIfOpen(id); r != nil {
		return r, nil
	}
	c := p.target.Load()
	if c == nil {
		return nil, nil
	}
	recording := c.Recordings.Get(id)
	_, resting := p.ledger.Resting(id)
	open := p.reopen
	switch {
	case recording == nil:
		return nil, nil
	case p.inBacklog(id):
		open = p.openFromBacklog
	case !resting && !p.unopened.has(id):
		return nil, nil
	}
	r, err := open(recording)
	if err != nil {
		p.noteUnopened(id, err)
		return nil, err
	}
	p.admitReplica(r)
	p.unopened.set(id, nil)
	if r.unswept.Load() {
		p.sweepBell.Ring()
	}
	if !r.holding().Sound() {
		// The workers did not find the replica when it rang for them.
		p.catchUpBell.Ring()
		p.repairBell.Ring()
	}
	return r, nil
}

// noteUnopened makes the member suspect in a recording that it could not wake, so that a restart does not count
// the copy either, and has the opening tried again. It needs the recording's door.
func (p *Plane) noteUnopened(id catalog.RecordingID, cause error) {
	known := p.unopened.has(id)
	p.unopened.set(id, cause)
	if known {
		return
	}
	_ = p.lower(ledger.Suspect, id) // keepTrustSaved tries again, since the cause may be a passing lack of descriptors
	p.reopenBell.Ring()
}

// keepReopening tries again to wake the recordings that could not be. Nobody else may ask for them for days.
func (p *Plane) keepReopening(ctx context.Context) {
	for p.reopenBell.Wait(ctx, 0) {
		for len(p.unopened.all()) > 0 && wait.Sleep(ctx, retryOpenAfter) {
			p.reopenAll(ctx)
		}
	}
}

func (p *Plane) reopenAll(ctx context.Context) {
	for id := range p.unopened.all() {
		if ctx.Err() != nil {
			return
		}
		if r, err := p.Replica(id); err == nil { // a failure shows in the member's report
			r.Release()
		}
	}
}

// reopen returns a replica that is reconciled, and not yet shared. It needs the recording's door.
func (p *Plane) reopen(recording *catalog.Recording) (*Replica, error) {
	r, err := p.newReplica(recording, func(w witness) (*store.Log, error) { return p.store.ReopenLog(recording, w) })
	if err != nil {
		return nil, err
	}
	const running = false
	err = r.reconcile(recording, running)
	rest, _ := p.ledger.Resting(r.id)
	if mayHaveLostFront := rest.Shape != ledger.ShapeOf(recording); err == nil && mayHaveLostFront {
		r.unswept.Store(true)
		err = p.ledger.EndRest(r.id)
	}
	if end := r.log.End(); err == nil && end < recording.Stop {
		r.cutAt.Store(&end)
		err = p.ledger.EndRest(r.id)
	}
	if err != nil {
		return nil, errors.Join(err, r.log.Close())
	}
	return r, nil
}

// newReplica returns a replica with one user, and the log that open has recovered.
func (p *Plane) newReplica(recording *catalog.Recording, open func(witness) (*store.Log, error)) (*Replica, error) {
	r := &Replica{
		plane:     p,
		id:        recording.ID,
		standing:  p.ledger.Standing(recording.ID),
		leaderEnd: catalog.Unbounded,
	}
	log, err := open(witness{replica: r, opening: recording})
	if err != nil {
		return nil, err
	}
	r.log = log
	r.shown.Store(&View{Recording: recording})
	r.users.Store(1)
	return r, nil
}

// recoverReplica is newReplica for a recording whose files may be in any state, and of which this member
// had acknowledged so much.
func (p *Plane) recoverReplica(recording *catalog.Recording, acknowledged batch.Position) (*Replica, error) {
	return p.newReplica(recording, func(w witness) (*store.Log, error) {
		return p.store.OpenLog(recording, acknowledged, w)
	})
}

// admitReplica lets others find a replica. It takes p.mu.
func (p *Plane) admitReplica(r *Replica) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replicas[r.id] = r
	p.backlog.remove(r.id)
}

// unopened is the recordings that could not be woken, with the reasons. Each of its methods takes its lock.
type unopened struct {
	mu     sync.Mutex
	causes map[catalog.RecordingID]error
}

// set forgets the recording if cause is nil.
func (u *unopened) set(id catalog.RecordingID, cause error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if cause == nil {
		delete(u.causes, id)
		return
	}
	if u.causes == nil {
		u.causes = map[catalog.RecordingID]error{}
	}
	u.causes[id] = cause
}

func (u *unopened) has(id catalog.RecordingID) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.causes[id] != nil
}

func (u *unopened) all() map[catalog.RecordingID]error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return maps.Clone(u.causes)
}
