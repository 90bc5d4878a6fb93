package plane

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// scrub rereads every segment, slowly and for ever, so that damage is found while peers still have
// a good copy. It rests ten times as long as a pass took.
func (p *Plane) scrub(ctx context.Context) {
	const leastRest, saveEvery = 10 * time.Second, 5 * time.Second
	if p.ScrubRate == 0 {
		return
	}
	limiter := newLimiter(p.ScrubRate)
	saved := p.ledger.ScrubPlace()
	place, savedAt := saved, time.Now()
	save := func() {
		// A place that cannot be saved only makes the next start read more.
		if place != saved && p.ledger.SaveScrubPlace(place) == nil {
			saved = place
		}
		savedAt = time.Now()
	}
	defer save()
	for rest := time.Second; wait.Sleep(ctx, rest); {
		began := time.Now()
		savedAt = began
		p.reread(ctx, place, func(data []byte) error { return pay(ctx, limiter, len(data)) }, func(reached ledger.ScrubPlace) {
			place = reached
			if time.Since(savedAt) > saveEvery {
				save()
			}
		})
		if ctx.Err() != nil {
			return
		}
		place = ledger.ScrubPlace{}
		save()
		rest = leastRest + 10*time.Since(began)
	}
}

// CheckEverything reads all of the member's segments at full speed. Damage is repaired, or shows in
// the member's report.
func (p *Plane) CheckEverything(ctx context.Context) {
	p.reread(ctx, ledger.ScrubPlace{}, func([]byte) error { return nil }, func(ledger.ScrubPlace) {})
}

// reread checks the recordings in order of id from a place on, and says how far it is after each segment.
func (p *Plane) reread(ctx context.Context, from ledger.ScrubPlace, visit func([]byte) error, reached func(ledger.ScrubPlace)) {
	streams := p.all()
	slices.SortFunc(streams, func(a, b *Replica) int { return cmp.Compare(a.id, b.id) })
	for _, s := range streams {
		if s.id < from.Recording {
			continue
		}
		position := s.View().Recording.Start
		if s.id == from.Recording {
			position = max(position, from.Position)
		}
		// A segment at a time, so that damage that nobody can repair does not hide all that follows it.
		for _, next := range append(s.log.Segments(), store.Segment{First: s.log.End()}) {
			_, _ = s.Check(ctx, position, next.First, visit)
			if ctx.Err() != nil {
				return
			}
			position = max(position, next.First)
			reached(ledger.ScrubPlace{Recording: s.id, Position: position})
		}
		if errors.Is(s.log.CheckIndexes(), fault.Damaged) {
			p.repairBell.Ring()
		}
	}
}

// Check reads a range with every checksum verified, and passes its batches to visit. It gives damage
// a moment to be repaired, and returns the positions where it was.
func (s *Replica) Check(ctx context.Context, from, until batch.Position, visit func(data []byte) error) (repaired []batch.Position, err error) {
	const repairTime, pollEvery = 5 * time.Second, 20 * time.Millisecond
	reader := s.log.NewReader(catalog.Cursor{Position: from})
	defer reader.Close()
	var damaged *batch.Position
	var since time.Time
	for ctx.Err() == nil {
		chunk, err := reader.Next(until)
		if damage, ok := errors.AsType[*fault.Error](err); ok && damage.Code == fault.Damaged {
			if damaged == nil || *damaged != *damage.Position {
				since = time.Now()
				s.plane.repairBell.Ring()
			}
			if damaged = damage.Position; time.Since(since) < repairTime && wait.Sleep(ctx, pollEvery) {
				continue
			}
		}
		if err != nil || chunk.End == chunk.From {
			return repaired, err
		}
		if damaged != nil {
			repaired, damaged = append(repaired, *damaged), nil
		}
		if err := visit(chunk.Data); err != nil {
			return repaired, err
		}
	}
	return repaired, context.Cause(ctx)
}
