package plane

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

var errRetired = fault.New(fault.Unavailable, "the recording is closed")

// Replica is this member's copy of one recording. Every append, acknowledgement and report happens
// under its lock, which is what lets a new catalog fence them all at once.
type Replica struct {
	plane *Plane
	id    catalog.RecordingID
	log   *store.Log

	// mu guards the fields down to following, and the lead with its followers and sessions.
	mu        sync.Mutex
	recording *catalog.Recording // nil until first reconciled
	running   bool               // the recording is active, and its last span belongs to the newest epoch
	retired   bool               // the recording was purged or is at rest, or the member is stopping
	mark      ledger.Mark
	hasSyncer bool              // a goroutine runs syncUntilIdle
	boundTo   *catalog.Geometry // set while the recording is being exposed; see BindProducers

	// held is the end of what is written at the sync level and entered in the mark file.
	held batch.Position
	// commit never goes back while the recording is active in one span, which show asserts. A leader never
	// raises it past held, which advanceCommit asserts. But it may be past held on any member, because a
	// leader or the catalog can say that messages are committed before they are held here.
	commit batch.Position
	rate   rateMeter

	standing  ledger.Standing
	leaderEnd batch.Position   // see rules.Suspicion
	damage    []batch.Position // what has already made this member suspect

	// lead is set while this process leads the last span. The replica is then running, and what it appends
	// names that span, which spread asserts.
	lead *lead
	// lastLed only rises, so no span is led twice, which beginLead asserts.
	lastLed batch.SpanID
	// leftVouched is how far a lead that has ended had vouched. It lasts until the catalog says where that span ends.
	leftVouched batch.Position
	following   following

	// The rest is used without the lock, so that a reader never delays a producer.
	shown    atomic.Pointer[View]
	moved    wait.Broadcast                 // notified when shown changes
	watchers atomic.Int32                   // readers that are waiting for a commit
	interest atomic.Int32                   // what is left of interestFrames; it falls only under the lock
	unswept  atomic.Bool                    // the log may have files to delete or move
	cutAt    atomic.Pointer[batch.Position] // where the files turned out to end when they were woken, if short
	users    atomic.Int32                   // those that keep the replica open, and have yet to release it
	uses     atomic.Uint64                  // how many there have ever been
	writing  wait.Stopwatch
	syncing  wait.Stopwatch

	landmarks landmarks
}

// View is a replica's state at one moment.
type View struct {
	Recording    *catalog.Recording
	Held, Commit batch.Position
	// Vouched, on the member that leads or led the last span, is the furthest that readers on its followers may be.
	Vouched batch.Position
	// Leading is true while this member leads the last span, and Live while it leads or follows it.
	Leading, Live bool
	Retired       bool
}

// Readable is the end of what this member may show to readers.
func (v *View) Readable() batch.Position { return min(v.Held, v.Commit) }

// View returns the latest state. It takes no lock, and may be called with any held.
func (r *Replica) View() *View { return r.shown.Load() }

// Log gives access to the files, for reading.
func (r *Replica) Log() *store.Log { return r.log }

// Await returns the first view that satisfies done.
func (r *Replica) Await(ctx context.Context, done func(*View) bool) (v *View, err error) {
	err = r.moved.Await(ctx, func() bool {
		v = r.View()
		return v.Retired || done(v)
	})
	if err != nil || v.Retired {
		return v, fault.New(fault.Unavailable, "recording %d is not ready on %s", r.id, r.plane.self.Name())
	}
	return v, nil
}

// Clock returns the time and the log's end. Whatever a producer adds after that end is stamped no
// earlier. It takes r.mu.
func (r *Replica) Clock() (now batch.Time, end batch.Position) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.plane.clock.Now(), r.log.End()
}

// show publishes the state, and wakes those who wait for it to change. It needs r.mu.
func (r *Replica) show() {
	leading := r.lead != nil
	next := View{
		Recording: r.recording,
		Held:      r.held,
		Commit:    r.commit,
		Vouched:   max(r.lead.vouchedEnd(), r.leftVouched),
		Leading:   leading,
		Live:      leading || r.following.live(r.held),
		Retired:   r.retired,
	}
	last := r.shown.Load()
	if next == *last {
		return
	}
	if next.Commit < last.Commit {
		span := next.Recording.LastSpan().ID
		if !next.Recording.Stopped && span == last.Recording.LastSpan().ID {
			panic(fmt.Sprintf("plane: the commit position of recording %d went back from %d to %d in span %d",
				r.id, last.Commit, next.Commit, span))
		}
	}
	changed := next // a copy, so that only a change allocates
	r.shown.Store(&changed)
	r.moved.Notify()
}

// retire ends all work on the replica, because it was purged or the member is stopping. It takes r.mu.
func (r *Replica) retire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endLead()
	r.following = following{}
	r.running = false
	r.retired = true
	if r.recording != nil {
		r.show()
	}
}

// append writes checked batches, and starts a sync if the recording's level asks for one. They are not
// held until the next advance. It needs r.mu.
func (r *Replica) append(batches []batch.Batch) error {
	r.writing.Start()
	err := r.log.Append(batches)
	r.writing.Stop()
	if err == nil {
		r.plane.written.add(batches)
	}
	if r.recording.SyncLevel != catalog.SyncNone && !r.hasSyncer {
		r.hasSyncer = true
		r.plane.workers.Go(r.syncUntilIdle)
	}
	return err
}

// absorb appends batches that another member sent, skipping those that are already here. It needs r.mu.
func (r *Replica) absorb(batches []batch.Batch) error {
	if r.retired {
		return errRetired
	}
	end := r.log.End()
	for len(batches) > 0 && batches[0].Header().First < end {
		batches = batches[1:]
	}
	var err error
	if len(batches) > 0 {
		if r.lead != nil {
			return fault.New(fault.Conflict, "a leader takes no batches from others")
		}
		err = r.append(batches)
	}
	// A refusal blames the batches. Any other error blames the disk, and a leader must then make way.
	// With a full disk it does so only if another would do better, or they would all take turns.
	diskFailed := err != nil && !isRefusal(err) && !r.plane.isLackOfRoom(err)
	if diskFailed && r.plane.leadsAnEpoch() {
		r.plane.writeFailed(fmt.Errorf("copy recording %d: %w", r.id, err))
	}
	r.advance()
	return err
}

// lockAndAbsorb is absorb for a caller without the lock. It takes r.mu.
func (r *Replica) lockAndAbsorb(batches []batch.Batch) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.absorb(batches)
}

// syncUntilIdle is the group commit: one sync covers whatever was written during the one before. It
// takes r.mu between syncs.
func (r *Replica) syncUntilIdle() {
	for again := true; again; {
		r.syncing.Start()
		err := r.log.Sync() // a failure has stopped the member
		r.plane.Meters.SyncTime.Observe(r.syncing.Elapsed().Seconds())
		r.syncing.Stop()

		r.mu.Lock()
		r.advance()
		again = err == nil && !r.retired && r.held < r.log.End()
		r.hasSyncer = again
		r.mu.Unlock()
	}
}

// hold works out what is held, and enters it in the mark file. It needs r.mu.
func (r *Replica) hold() {
	if r.recording.SyncLevel == catalog.SyncNone {
		r.held = r.log.End()
	} else {
		r.held = r.log.Synced()
	}
	r.commit = max(r.commit, min(r.held, r.following.vouched))
	r.mark.SetCommitted(r.held, r.commit)
}

// advance holds what has been written, and only then tells anyone. It needs r.mu.
func (r *Replica) advance() {
	if r.retired {
		return
	}
	r.hold()
	if r.standing != ledger.Trusted {
		r.considerTrust()
	}
	if r.lead != nil {
		r.advanceCommit()
	} else if r.held > r.following.acknowledged {
		r.acknowledge()
	}
	r.show()
}

// lockAndAdvance is for after the log was synced or repaired without the lock. It takes r.mu.
func (r *Replica) lockAndAdvance() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.advance()
}

// isRefusal tells an error that this program has worded from one of the disk or the network.
func isRefusal(err error) bool {
	_, refusal := errors.AsType[*fault.Error](err)
	return refusal
}

func totalSize(batches []batch.Batch) (size int) {
	for _, b := range batches {
		size += len(b)
	}
	return size
}
