package epoch

import (
	"context"
	"sync"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// stops is the stops that are under way in an epoch, which all requests for them share.
type stops struct {
	mu      sync.Mutex // guards running and each one's progress, and is held over nothing else
	running map[stopKey]*stopping
}

// stopKey names the span too, so that a stop after an extension is another one.
type stopKey struct {
	recording catalog.RecordingID
	span      batch.SpanID
}

type stopping struct {
	turnEnded wait.Broadcast
	progress  error // how far it had got at that time
	done      chan struct{}
	err       error // set before done is closed
}

// Stop ceases appending to an active recording, has a majority sync all of it, and commits the mutation
// with the stop position. A sealed span never resumes, so the work goes on whatever becomes of the
// caller: the recording must stop or the epoch end. ctx says only whether the request is InTurns.
func (e *Epoch) Stop(ctx context.Context, r *catalog.Recording, mutation catalog.Mutation) error {
	if err := checkRequestID(mutation); err != nil {
		return err // found only after the seal, this would cost the epoch
	}
	s := e.beginStop(stopKey{r.ID, r.LastSpan().ID}, mutation)
	var turnEnded <-chan struct{}
	if IsInTurns(ctx) {
		turnEnded = s.turnEnded.Next()
	}
	select {
	case <-s.done:
		return s.err
	case <-turnEnded:
		e.stops.mu.Lock()
		defer e.stops.mu.Unlock()
		return s.progress
	}
}

// StopWithNote is Stop for a mutation that says more, which another's stop therefore cannot stand in for.
func (e *Epoch) StopWithNote(mutation catalog.Mutation) error {
	return e.sealAndStop(&stopping{}, mutation)
}

// beginStop returns the stop of a span, and sets it going unless it is under way.
func (e *Epoch) beginStop(key stopKey, mutation catalog.Mutation) *stopping {
	e.stops.mu.Lock()
	defer e.stops.mu.Unlock()
	if s := e.stops.running[key]; s != nil {
		return s
	}
	if e.stops.running == nil {
		e.stops.running = map[stopKey]*stopping{}
	}
	s := &stopping{done: make(chan struct{})}
	e.stops.running[key] = s
	e.self.Life.Go(func() {
		s.err = e.sealAndStop(s, mutation)
		e.stops.mu.Lock()
		defer e.stops.mu.Unlock()
		delete(e.stops.running, key)
		close(s.done)
	})
	return s
}

func (e *Epoch) sealAndStop(s *stopping, mutation catalog.Mutation) error {
	if err := e.store.Applied().CheckMayStop(mutation.Recording); err != nil {
		return err // found only after the seal, this would cost the epoch
	}
	replica, err := e.plane.Replica(mutation.Recording)
	if err != nil {
		return err
	}
	defer replica.Release()
	span, end, err := replica.Seal()
	sealed := err == nil
	if sealed {
		err = e.stopSealed(s, replica, mutation, catalog.Stop{Span: span, At: end})
	}

	// Another request may have stopped it meanwhile, and then extended or purged it.
	c := e.store.Applied()
	now, purged := c.Recording(mutation.Recording)
	switch {
	case purged != nil:
	case now.Stopped:
		if _, err := e.plane.Await(e.ctx, c.Index); err != nil {
			return ErrCommittedUnseen
		}
		return nil
	case sealed && now.LastSpan().ID == span:
		e.End("a sealed recording could not be stopped")
	}
	return err
}

func (e *Epoch) stopSealed(s *stopping, replica *plane.Replica, mutation catalog.Mutation, stop catalog.Stop) error {
	// This lets producers get their last acknowledgements before they hear of the stop.
	acknowledging, cancel := context.WithTimeout(e.ctx, CopyTurn)
	_ = replica.AwaitCommit(acknowledging, stop.At)
	cancel()
	id, end := mutation.Recording, stop.At
	err := e.syncOnMajority(e.ctx, []catalog.End{{Recording: id, At: end}}, func(synced batch.Position) error {
		e.stops.mu.Lock()
		s.progress = fault.New(fault.OutcomeUnknown, "recording %d takes no more messages, and stops once a majority "+
			"has synced it, which has got to position %d of %d; ask again to wait", id, synced, end).At(synced)
		e.stops.mu.Unlock()
		s.turnEnded.Notify()
		return nil
	})
	if err != nil {
		return err
	}
	if mutation.Roll != nil {
		mutation.Roll = rollAt(*mutation.Roll, replica, stop.Span, end)
		return e.Commit(e.ctx, mutation)
	}
	mutation.Stop = &stop
	// Without this the stop position in bytes is read whenever it is asked for, so a failure need not hold up the stop.
	if lastEnd, err := replica.ByteAt(end); err == nil {
		mutation.Stop.Byte = &lastEnd
	}
	return e.Commit(e.ctx, mutation)
}
