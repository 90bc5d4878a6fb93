package supply

import (
	"container/heap"
	"context"
	"errors"
	"math"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

const endOfTime batch.Time = math.MaxInt64

// errTurnOver ends a turn that has more to send.
var errTurnOver = errors.New("the turn is over")

// sender merges the recordings into one stream. It is for one goroutine.
type sender struct {
	plane *plane.Plane
	lanes *wire.Lanes

	catalog *catalog.Catalog // as the standby has it
	// begun is the newest recording that the standby has been told to begin. They begin in order of id, each when the
	// stream has got to the time at which it was made.
	begun catalog.RecordingID
	// tracks has the recordings that are begun and may have more to send. withheld has those of which the standby can
	// take nothing, since the messages after its copy's end are gone or are others.
	tracks   map[catalog.RecordingID]*track
	withheld map[catalog.RecordingID]bool
	queue    queue

	unbegun    uint64 // see countUnbegun
	countAgain time.Time

	// These are the present turn's.
	moment   api.Moment
	commits  map[catalog.RecordingID]batch.Position
	deadline time.Time

	frame []byte
	sent  uint64 // batches
}

func newSender(p *plane.Plane, lanes *wire.Lanes) sender {
	return sender{
		plane: p, lanes: lanes, catalog: &catalog.Catalog{},
		tracks:   map[catalog.RecordingID]*track{},
		withheld: map[catalog.RecordingID]bool{},
		commits:  map[catalog.RecordingID]batch.Position{},
	}
}

func (s *sender) close() {
	for id := range s.tracks {
		s.forget(id)
	}
}

// follow begins to send a recording from a position on.
func (s *sender) follow(id catalog.RecordingID, from batch.Position) {
	s.forget(id)
	if from == wire.HeldUp {
		s.withheld[id] = true
		return
	}
	s.tracks[id] = &track{recording: s.catalog.Recordings.Get(id), sent: from}
}

func (s *sender) forget(id catalog.RecordingID) {
	if t := s.tracks[id]; t != nil {
		t.close()
		delete(s.tracks, id)
	}
}

// sendCatalog brings the standby's picture of the catalog up to c.
func (s *sender) sendCatalog(c *catalog.Catalog) error {
	was := s.catalog
	if c == was {
		return nil
	}
	for update := range c.UpdatesSince(was) {
		if err := s.lanes.Send(wire.Update, update.Encode()); err != nil {
			return err
		}
	}
	s.catalog = c
	if s.begun == 0 {
		return nil
	}
	for id := range c.ChangedSince(was) {
		if !c.Recordings.Contains(id) {
			delete(s.withheld, id)
		}
		if id <= s.begun && !s.withheld[id] {
			s.retrack(was.Recordings.Get(id), c.Recordings.Get(id))
		}
	}
	return nil
}

// retrack follows a change to a recording that the standby has. It finds what the standby will find, from the same
// entries and the same end.
func (s *sender) retrack(was, is *catalog.Recording) {
	if is == nil {
		s.forget(was.ID)
		return
	}
	if was == nil {
		s.follow(is.ID, wire.HeldUp) // this cluster has gone back, and gives out an id again
		return
	}
	from := was.Stop
	if t := s.tracks[was.ID]; t != nil {
		from = t.sent
	}
	if was.SharedWith(is, from) < from || is.Start > from {
		from = wire.HeldUp
	}
	s.follow(is.ID, from)
}

// sendUpTo is one turn. It sends what was committed at a moment, as far as it gets by the deadline.
func (s *sender) sendUpTo(
	ctx context.Context, c *catalog.Catalog, moment api.Moment, deadline time.Time,
) (wire.TurnEnded, error) {
	commits, err := moment.Commits.Read()
	if err != nil {
		return wire.TurnEnded{}, err
	}
	clear(s.commits)
	for _, commit := range commits {
		s.commits[commit.Recording] = commit.At
	}
	s.moment, s.deadline = moment, deadline
	if err := s.sendCatalog(c); err != nil {
		return wire.TurnEnded{}, err
	}

	err = s.sendInOrder(ctx)
	if err != nil && !errors.Is(err, errTurnOver) {
		return wire.TurnEnded{}, err
	}
	ended := s.account(err == nil)
	return ended, s.flush()
}

// endOf returns where a recording ended at the turn's moment.
func (s *sender) endOf(r *catalog.Recording) batch.Position {
	end := r.EndAsOf(s.moment.NewestSpan)
	if commit, wasActive := s.commits[r.ID]; wasActive {
		return min(end, commit)
	}
	return min(end, r.Settled())
}

func (s *sender) sendInOrder(ctx context.Context) error {
	s.queue = s.queue[:0]
	for _, t := range s.tracks {
		if err := s.enqueue(ctx, t); err != nil {
			return err
		}
	}
	for r := range s.catalog.Recordings.After(s.begun) {
		if r.ID > s.moment.LastRecording {
			break
		}
		if err := s.sendUntil(ctx, r.Created); err != nil {
			return err
		}
		// A copy's messages may be stamped at any time, but a day can only begin where the one before has ended.
		for s.tracks[r.Previous] != nil && s.tracks[r.Previous].hasMore() {
			if err := s.sendUntil(ctx, s.tracks[r.Previous].next); err != nil {
				return err
			}
		}
		s.begun = r.ID
		s.unbegun -= min(s.unbegun, s.lengthOf(r))
		s.follow(r.ID, r.Start)
		if err := s.enqueue(ctx, s.tracks[r.ID]); err != nil {
			return err
		}
		if time.Now().After(s.deadline) {
			return errTurnOver
		}
	}
	s.begun = max(s.begun, s.moment.LastRecording)
	return s.sendUntil(ctx, endOfTime)
}

// enqueue puts a track in line if it has more to send, and lets go of one that never will.
func (s *sender) enqueue(ctx context.Context, t *track) error {
	t.end = s.endOf(t.recording)
	if !t.hasMore() {
		if t.recording.Stopped && t.sent >= t.recording.Stop {
			s.forget(t.recording.ID)
		}
		return nil
	}
	// The cold part comes first and by itself, since every reader of it takes much memory.
	t.next = 0
	if !t.recording.IsCold(t.sent) {
		if err := s.load(ctx, t); err != nil {
			return err
		}
		t.next = batch.Batch(t.data).Header().Time
	}
	heap.Push(&s.queue, t)
	return nil
}

// sendUntil sends, oldest first, all the batches in line that are stamped no later than a time.
func (s *sender) sendUntil(ctx context.Context, until batch.Time) error {
	for len(s.queue) > 0 && s.queue[0].next <= until {
		t := s.queue[0]
		if err := s.load(ctx, t); err != nil {
			return err
		}
		heap.Pop(&s.queue)
		bound := until
		if len(s.queue) > 0 {
			bound = min(bound, s.queue[0].next)
		}
		if t.next == 0 {
			bound = endOfTime
		}
		for len(t.data) > 0 && batch.Batch(t.data).Header().Time <= bound {
			if err := s.send(wire.Copy{Recording: t.recording.ID, Batch: t.take()}); err != nil {
				return err
			}
		}
		if err := s.enqueue(ctx, t); err != nil {
			return err
		}
		if time.Now().After(s.deadline) && len(s.queue) > 0 {
			return errTurnOver
		}
	}
	return nil
}

func (s *sender) send(c wire.Copy) error {
	if len(s.frame)+len(c.Batch) > wire.BatchSize {
		if err := s.flush(); err != nil {
			return err
		}
	}
	s.frame = c.AppendTo(s.frame)
	s.sent++
	return nil
}

func (s *sender) flush() error {
	if len(s.frame) == 0 {
		return nil
	}
	err := s.lanes.Send(wire.Copies, s.frame)
	s.frame = s.frame[:0]
	if cap(s.frame) > 4*wire.BatchSize {
		s.frame = nil // it was grown for one large batch
	}
	return err
}

// account says how far a turn has got.
func (s *sender) account(drained bool) wire.TurnEnded {
	ended := wire.TurnEnded{Begun: s.begun, Drained: drained}
	for id := range s.withheld {
		if r := s.catalog.Recordings.Get(id); r != nil {
			ended.Withheld = append(ended.Withheld, catalog.End{Recording: id, At: s.endOf(r)})
		}
	}
	if drained {
		return ended
	}
	oldest := s.moment.Time
	for _, t := range s.tracks {
		if end := s.endOf(t.recording); end > t.sent {
			ended.Behind += uint64(end - t.sent)
			oldest = min(oldest, max(t.next, t.recording.Created))
		}
	}
	for r := range s.catalog.Recordings.After(s.begun) {
		oldest = min(oldest, r.Created)
		ended.Behind += s.countUnbegun()
		break
	}
	ended.Age = ageAt(s.moment, oldest)
	return ended
}

// countUnbegun returns about how many messages the recordings have that are not begun. There may be very many of those,
// so the count takes at most a twentieth of the stream's time.
func (s *sender) countUnbegun() uint64 {
	if began := time.Now(); !began.Before(s.countAgain) {
		s.unbegun = 0
		for r := range s.catalog.Recordings.After(s.begun) {
			s.unbegun += s.lengthOf(r)
		}
		s.countAgain = began.Add(20 * time.Since(began))
	}
	return s.unbegun
}

func (s *sender) lengthOf(r *catalog.Recording) uint64 {
	return uint64(max(s.endOf(r), r.Start) - r.Start)
}
