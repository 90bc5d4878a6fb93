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
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	// The scrub rests for leastScrubRest, and scrubRestFactor times as long as its last pass took.
	firstScrubRest  = time.Second
	leastScrubRest  = 10 * time.Second
	scrubRestFactor = 10
	saveScrubEvery  = 5 * time.Second

	// Check gives damage checkPatience to be repaired, and tries it again every checkPollEvery.
	checkPatience  = 5 * time.Second
	checkPollEvery = 20 * time.Millisecond
)

// scrub rereads every segment, slowly and for ever, so that damage is found while peers still have
// a good copy.
func (p *Plane) scrub(ctx context.Context) {
	if p.scrubRate == 0 {
		return
	}
	limiter := newLimiter(p.scrubRate)
	pace := func(data []byte) error { return pay(ctx, limiter, len(data)) }
	start := p.ledger.ScrubPlace()
	bookmark := &bookmark{ledger: p.ledger, place: start, saved: start}
	defer bookmark.save()

	rest := firstScrubRest
	for wait.Sleep(ctx, rest) {
		began := time.Now()
		bookmark.savedAt = began
		p.reread(ctx, bookmark.place, pace, bookmark.moveTo)
		if ctx.Err() != nil {
			return
		}
		bookmark.place = ledger.ScrubPlace{}
		bookmark.save()
		rest = leastScrubRest + scrubRestFactor*time.Since(began)
	}
}

// bookmark keeps the scrub's place across restarts.
type bookmark struct {
	ledger  *ledger.Ledger
	place   ledger.ScrubPlace
	saved   ledger.ScrubPlace
	savedAt time.Time
}

func (b *bookmark) moveTo(place ledger.ScrubPlace) {
	b.place = place
	if time.Since(b.savedAt) > saveScrubEvery {
		b.save()
	}
}

func (b *bookmark) save() {
	if b.place != b.saved {
		// A place that cannot be saved only makes the next start read more.
		if err := b.ledger.SaveScrubPlace(b.place); err == nil {
			b.saved = b.place
		}
	}
	b.savedAt = time.Now()
}

// CheckEverything reads all of the member's segments at full speed. Damage is repaired, or shows in
// the member's report.
func (p *Plane) CheckEverything(ctx context.Context) {
	p.reread(ctx, ledger.ScrubPlace{}, func([]byte) error { return nil }, func(ledger.ScrubPlace) {})
}

// reread checks the recordings in order of id from a place on, and says how far it is after each segment.
func (p *Plane) reread(
	ctx context.Context, from ledger.ScrubPlace, visit func([]byte) error, reached func(ledger.ScrubPlace),
) {
	replicas := p.allReplicas()
	slices.SortFunc(replicas, func(a, b *Replica) int { return cmp.Compare(a.id, b.id) })
	for _, r := range replicas {
		if r.id < from.Recording {
			continue
		}
		position := r.View().Recording.Start
		if r.id == from.Recording {
			position = max(position, from.Position)
		}
		// A segment at a time, so that damage that nobody can repair does not hide all that follows it.
		for _, boundary := range r.segmentBoundaries() {
			_, _ = r.Check(ctx, position, boundary, visit) // the log itself keeps note of damage
			if ctx.Err() != nil {
				return
			}
			position = max(position, boundary)
			reached(ledger.ScrubPlace{Recording: r.id, Position: position})
		}
		if err := r.log.CheckIndexes(); errors.Is(err, fault.Damaged) {
			p.repairBell.Ring()
		}
	}
}

// segmentBoundaries lists where each segment begins, and then where the log ends.
func (r *Replica) segmentBoundaries() (boundaries []batch.Position) {
	for _, segment := range r.log.Segments() {
		boundaries = append(boundaries, segment.First)
	}
	return append(boundaries, r.log.End())
}

// Check reads a range with every checksum verified, and passes its batches to visit. It gives damage
// a moment to be repaired, and returns the positions where it was.
func (r *Replica) Check(
	ctx context.Context, from, until batch.Position, visit func(data []byte) error,
) (repaired []batch.Position, err error) {
	reader := r.log.NewReader(catalog.Cursor{Position: from})
	defer reader.Close()
	var damaged *batch.Position // where the reader waits for a repair, if it does
	var since time.Time
	for ctx.Err() == nil {
		chunk, err := reader.Next(until)
		if damage, ok := errors.AsType[*fault.Error](err); ok && damage.Code == fault.Damaged {
			if damaged == nil || *damaged != *damage.Position {
				damaged = damage.Position
				since = time.Now()
				r.plane.repairBell.Ring()
			}
			if time.Since(since) >= checkPatience || !wait.Sleep(ctx, checkPollEvery) {
				return repaired, err
			}
			continue
		}
		if err != nil || isEmpty(chunk) {
			return repaired, err
		}
		if damaged != nil {
			repaired = append(repaired, *damaged)
			damaged = nil
		}
		if err := visit(chunk.Data); err != nil {
			return repaired, err
		}
	}
	return repaired, context.Cause(ctx)
}
