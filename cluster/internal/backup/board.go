package backup

import (
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// board is where a leader's rounds say how they are doing, and where requests for a backup wait.
type board struct {
	requested wait.Bell
	changed   wait.Broadcast

	mu sync.Mutex
	// Requests have numbered tickets: served <= taken <= issued. A round takes all that were issued before it began.
	issued, taken, served uint64
	covers                batch.Time

	goals map[catalog.RecordingID]goal // of the full round that is under way
	moved time.Time                    // when it last got further
	// failure is that of the last full round, and failed has the recordings that it was about.
	failure error
	failed  map[catalog.RecordingID]error

	collection api.Collection
}

// goal is a range to upload, and how far that has come.
type goal struct{ first, reached, end batch.Position }

func (b *board) open() {
	b.requested = wait.NewBell()
	b.moved = time.Now()
}

func (b *board) update(change func()) {
	b.mu.Lock()
	change()
	b.mu.Unlock()
	b.changed.Notify()
}

// request asks for a full round that begins after now.
func (b *board) request() (ticket uint64) {
	b.update(func() {
		b.issued++
		ticket = b.issued
	})
	b.requested.Ring()
	return ticket
}

func (b *board) hasRequest() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.taken < b.issued
}

// beginRound returns the newest ticket that the round is to serve.
func (b *board) beginRound() (tickets uint64) {
	b.update(func() {
		b.taken, tickets = b.issued, b.issued
		b.goals = map[catalog.RecordingID]goal{}
	})
	return tickets
}

func (b *board) expect(id catalog.RecordingID, first, end batch.Position) {
	b.update(func() { b.goals[id] = goal{first, first, max(first, end)} })
}

// noteSent is for an upload that is under way. While backups fail that is no progress, since it may fail too.
func (b *board) noteSent(id catalog.RecordingID, reached batch.Position) {
	b.update(func() { b.advance(id, reached) })
}

// noteEntered is for an object that is in the catalog.
func (b *board) noteEntered(id catalog.RecordingID, uploaded batch.Position) {
	b.update(func() {
		wasFailing := b.failed[id] != nil
		delete(b.failed, id)
		if wasFailing && len(b.failed) == 0 {
			b.failure = nil
		}
		if wasFailing {
			b.moved = time.Now()
		}
		b.advance(id, uploaded)
	})
}

// advance needs b.mu.
func (b *board) advance(id catalog.RecordingID, reached batch.Position) {
	if g, expected := b.goals[id]; expected {
		g.reached = min(max(g.reached, reached), g.end)
		b.goals[id] = g
	}
	if b.failure == nil {
		b.moved = time.Now()
	}
}

// noteStoreFound ends a failure that was only about finding the store.
func (b *board) noteStoreFound() {
	b.update(func() {
		if b.failed == nil {
			b.failure = nil
		}
	})
}

func (b *board) noteBackup(tickets uint64, covers batch.Time) {
	b.update(func() { b.served, b.covers, b.moved, b.failure = tickets, covers, time.Now(), nil })
}

// noteRound ends a full round. failed is nil if it has not got as far as any recording.
func (b *board) noteRound(failure error, failed map[catalog.RecordingID]error) {
	b.update(func() { b.failure, b.failed = failure, failed })
}

func (b *board) noteCollection(found api.Collection) { b.update(func() { b.collection = found }) }

func (b *board) hasServed(ticket uint64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return ticket <= b.served
}

func (b *board) hasIssued(ticket uint64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return 0 < ticket && ticket <= b.issued
}

func (b *board) pending() *api.PendingBackup {
	b.mu.Lock()
	defer b.mu.Unlock()
	out := &api.PendingBackup{Stalled: time.Since(b.moved), Failure: b.describeFailure()}
	for _, g := range b.goals {
		out.Uploaded += uint64(g.reached - g.first)
		out.Total += uint64(g.end - g.first)
	}
	return out
}

func (b *board) report() api.ColdReport {
	b.mu.Lock()
	defer b.mu.Unlock()
	return api.ColdReport{Covers: b.covers, Failure: b.describeFailure(), Collection: b.collection}
}

// describeFailure needs b.mu.
func (b *board) describeFailure() string {
	if b.failure == nil {
		return ""
	}
	return b.failure.Error()
}
