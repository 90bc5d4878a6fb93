package plane

import (
	"context"
	"errors"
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
	// diskBlock is the least that a disk reads, however short the file.
	diskBlock = 4 << 10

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
	owed := 0
	pace := func(data []byte) error {
		owed += max(len(data), diskBlock)
		if owed < limiterBurst {
			return nil // many small recordings share one wait
		}
		bytes := owed
		owed = 0
		return pay(ctx, limiter, bytes)
	}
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
	last := p.Reconciled().LastRecording
	for id := p.nextRecording(max(from.Recording, 1) - 1); id != 0 && id <= last; id = p.nextRecording(id) {
		if ctx.Err() != nil {
			return
		}
		if rest, resting := p.ledger.Resting(id); resting && rest.Bytes == 0 {
			continue
		}
		r, err := p.Replica(id)
		if err != nil {
			continue // it was purged, or the failure shows in the member's report
		}
		var position batch.Position
		if id == from.Recording {
			position = from.Position
		}
		r.reread(ctx, position, visit, reached)
		r.Release()
	}
}

// nextRecording returns the lowest id above the given one, or 0.
func (p *Plane) nextRecording(after catalog.RecordingID) catalog.RecordingID {
	for recording := range p.Reconciled().Recordings.After(after) {
		return recording.ID
	}
	return 0
}

// reread goes a segment at a time, so that damage that nobody can repair does not hide all that follows it.
func (r *Replica) reread(
	ctx context.Context, position batch.Position, visit func([]byte) error, reached func(ledger.ScrubPlace),
) {
	position = max(position, r.View().Recording.LocalStart())
	for _, boundary := range r.segmentBoundaries() {
		_, _ = r.Check(ctx, position, boundary, visit) // the log itself keeps note of damage
		if ctx.Err() != nil {
			return
		}
		position = max(position, boundary)
		reached(ledger.ScrubPlace{Recording: r.id, Position: position})
	}
	if err := r.log.CheckIndexes(); errors.Is(err, fault.Damaged) {
		r.plane.repairBell.Ring()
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
	// Damage at the very end of a recording at rest was cut off as it was opened, and has been fetched again.
	if cut := r.cutAt.Load(); cut != nil && from <= *cut && *cut < min(until, r.log.End()) {
		r.cutAt.Store(nil)
		repaired = append(repaired, *cut)
	}
	reader := r.log.NewLocalReader(catalog.Cursor{Position: from})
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
