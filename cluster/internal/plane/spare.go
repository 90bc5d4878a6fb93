package plane

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// A commit needs only a majority. A follower whose last acknowledgement came after the commit is spare, and gets the
// batches of a busy recording in one frame each spareEvery. That leaves the leader, and any cores that the two share,
// to the followers that producers wait for. Each such frame is a race, and a spare follower that wins one is needed.
const (
	spareEvery = time.Millisecond
	// spareLimit is when the batches go although no later one has come to take them along. So it is also the most
	// that a producer loses when a needed follower stalls.
	spareLimit = 3 * spareEvery / 2
	// spareBytes is the most that is kept back. Larger frames gain little from being joined.
	spareBytes = 16 << 10
)

// keptBack is the batches that a spare follower has yet to be sent. The replica's lock guards it.
type keptBack struct {
	data   []byte
	sentAt time.Time   // of the last frame with batches
	timer  *time.Timer // nil until first needed
}

// canWait reports whether batches of so many bytes may be kept back. It needs the replica's lock.
func (f *follower) canWait(size int, now time.Time) bool {
	// Where members sync, it is chance which of them finishes first, and a sync joins batches anyway.
	spare := f.late && !f.watched && f.replica.recording.SyncLevel == catalog.SyncNone
	busy := now.Sub(f.kept.sentAt) < spareEvery
	return spare && busy && len(f.kept.data)+size <= spareBytes
}

// keepBack copies batches for a later frame. It needs the replica's lock.
func (f *follower) keepBack(group []batch.Batch, now time.Time) {
	if len(f.kept.data) == 0 {
		left := spareLimit - now.Sub(f.kept.sentAt)
		if f.kept.timer == nil {
			f.kept.timer = time.AfterFunc(left, f.lockAndSendKept)
		} else {
			f.kept.timer.Reset(left)
		}
	}
	for _, b := range group {
		f.kept.data = append(f.kept.data, b...)
	}
}

// sendKept sends what was kept back, if anything. It needs the replica's lock.
func (f *follower) sendKept() {
	if f.attached && len(f.kept.data) > 0 {
		f.post(nil, 0, time.Now())
	}
}

// lockAndSendKept is for when the recording has gone quiet, so it lets the buffer go. It takes the replica's lock.
func (f *follower) lockAndSendKept() {
	f.replica.mu.Lock()
	defer f.replica.mu.Unlock()
	f.sendKept()
	f.kept.data = nil
}
