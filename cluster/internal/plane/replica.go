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

// Replica is one recording on this member. Every append, acknowledgement and report happens under
// its lock, which is what lets a new catalog fence them all at once.
type Replica struct {
	plane *Plane
	id    catalog.RecordingID
	log   *store.Log

	mu        sync.Mutex
	recording *catalog.Recording // nil until first reconciled
	running   bool               // the last span belongs to the newest epoch
	retired   bool
	mark      ledger.Mark
	// held is written at the sync level and entered in the mark file. commit may be ahead of it.
	held, commit batch.Position
	syncer       bool // a goroutine is syncing

	standing ledger.Standing
	trustAt  batch.Position   // holding this much lifts the suspicion; Unbounded until a leader says
	damage   []batch.Position // what has already made this member suspect

	lead   *lead // set while this process leads the last span
	follow follow

	// Readers look at these without the lock, so that they never hold up a producer.
	shown    atomic.Pointer[View]
	moved    wait.Broadcast
	watchers atomic.Int32
	interest atomic.Int32 // what is left of interestFrames; it falls only under the lock
	unswept  atomic.Bool

	writing, syncing stopwatch
}

// View is a stream's state at one moment.
type View struct {
	Recording    *catalog.Recording
	Held, Commit batch.Position
	// Leading is true while this member leads the last span, and Live while it leads or follows it.
	Leading, Live bool
	Retired       bool
}

// Readable is the end of what this member may show to readers.
func (v *View) Readable() batch.Position { return min(v.Held, v.Commit) }

// View returns the latest state.
func (s *Replica) View() *View { return s.shown.Load() }

// Log gives access to the files, for reading.
func (s *Replica) Log() *store.Log { return s.log }

// Await returns the first view that satisfies done.
func (s *Replica) Await(ctx context.Context, done func(*View) bool) (v *View, err error) {
	err = s.moved.Await(ctx, func() bool {
		v = s.View()
		return v.Retired || done(v)
	})
	if err != nil || v.Retired {
		return v, fault.New(fault.Unavailable, "recording %d is not ready on %s", s.id, s.plane.Self.Name())
	}
	return v, nil
}

// show publishes the state. The caller holds the lock.
func (s *Replica) show() {
	next := View{s.recording, s.held, s.commit, s.lead != nil, s.lead != nil || s.follow.live(s.held), s.retired}
	if next != *s.shown.Load() {
		shown := next
		s.shown.Store(&shown)
		s.moved.Notify()
	}
}

// reconcile applies a newer state of the recording: the cut, the fence and the new span in one step.
func (s *Replica) reconcile(r *catalog.Recording, running bool) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	previous := s.recording
	if s.retired {
		return nil
	}
	if previous == nil {
		if s.mark, err = s.plane.ledger.Mark(s.id); err != nil {
			return err
		}
	}
	newSpan := previous == nil || previous.LastSpan().ID != r.LastSpan().ID
	if newSpan || !running {
		s.endLead()
		s.follow, s.trustAt = follow{}, catalog.Unbounded
	}
	end := s.log.End()
	if err := s.log.Reconcile(r, (*witness)(s)); err != nil {
		return err
	}
	if s.log.End() < end {
		// Within a span, this is a lost tail, or an empty log whose new front is not here yet.
		if s.lead != nil {
			s.plane.WriteFailed(fmt.Errorf("recording %d ended here at position %d, and now ends at %d", s.id, end, s.log.End()))
		}
		s.endLead()
		s.follow, s.trustAt = follow{}, catalog.Unbounded
	}
	if previous == nil || previous.Start != r.Start || previous.DeletedBelow != r.DeletedBelow {
		s.unswept.Store(true)
		s.plane.sweepBell.Ring()
	}
	s.recording, s.running = r, running
	if s.commit = max(s.commit, r.Settled()); newSpan || r.Stopped {
		s.commit = r.Settled()
	}
	if span := r.LastSpan(); running && newSpan && span.Leader == s.plane.Self && uint64(span.Epoch) == s.plane.leading.Load() {
		if end := s.log.End(); end == span.First {
			s.lead, s.trustAt = newLead(span, s.plane.Self), span.First
		} else {
			s.plane.WriteFailed(fmt.Errorf("recording %d ends here at position %d, but its span begins at %d", s.id, end, span.First))
		}
	}
	if r.Stopped {
		s.trustAt = r.Stop
		s.plane.catchUpBell.Ring()
	}
	if err := s.noticeDamage(); err != nil {
		return err
	}
	s.advance()
	s.attach()
	return nil
}

// retire ends all work on the stream, because it was purged or the member is stopping.
func (s *Replica) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endLead()
	s.retired, s.running, s.follow = true, false, follow{}
	if s.recording != nil {
		s.show()
	}
}

var errRetired = fault.New(fault.Unavailable, "the recording is closed")

// append writes checked batches and, at level 0, holds them.
func (s *Replica) append(batches []batch.Batch) error {
	s.writing.start()
	err := s.log.Append(batches)
	s.writing.stop()
	if s.recording.SyncLevel != catalog.SyncNone && !s.syncer {
		s.syncer = true
		s.plane.workers.Go(s.syncUntilIdle)
	}
	return err
}

// absorb appends batches that another member sent, skipping those that are already here.
func (s *Replica) absorb(batches []batch.Batch) error {
	if s.retired {
		return errRetired
	}
	for end := s.log.End(); len(batches) > 0 && batches[0].Header().First < end; {
		batches = batches[1:]
	}
	var err error
	if len(batches) > 0 {
		if s.lead != nil {
			return fault.New(fault.Conflict, "a leader takes no batches from others")
		}
		err = s.append(batches)
	}
	if _, refused := errors.AsType[*fault.Error](err); err != nil && !refused && s.plane.leading.Load() != 0 {
		s.plane.WriteFailed(fmt.Errorf("copy recording %d: %w", s.id, err))
	}
	s.advance()
	return err
}

// syncUntilIdle is the group commit: one sync covers whatever was written during the one before.
func (s *Replica) syncUntilIdle() {
	for again := true; again; {
		s.syncing.start()
		err := s.log.Sync() // a failure has stopped the member
		s.plane.Meters.SyncTime.Observe(s.syncing.elapsed().Seconds())
		s.syncing.stop()
		s.mu.Lock()
		s.advance()
		again = err == nil && !s.retired && s.held < s.log.End()
		s.syncer = again
		s.mu.Unlock()
	}
}

// advance works out what is held, marks it, and only then tells anyone.
func (s *Replica) advance() {
	if s.retired {
		return
	}
	if s.held = s.log.End(); s.recording.SyncLevel != catalog.SyncNone {
		s.held = s.log.Synced()
	}
	s.mark.SetCommitted(s.held, s.commit)
	if s.standing != ledger.Trusted {
		s.considerTrust()
	}
	if s.lead != nil {
		s.advanceCommit()
	} else {
		s.acknowledge(false)
	}
	s.show()
}

// refresh takes the lock and advances, after the log was synced or repaired from outside it.
func (s *Replica) refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance()
}
