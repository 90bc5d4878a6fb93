package epoch

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// stopAgainAfter is how soon a stop that has failed is tried again.
const stopAgainAfter = 100 * time.Millisecond

// StopEndingRecordings is a leader's duty. It stops each Aeron recording that the catalog says is to stop, so
// that this happens whatever becomes of the member that asked, or of the last leader.
func (e *Epoch) StopEndingRecordings() {
	begun := map[stopKey]*stopping{}
	for !e.Ended() {
		changed := e.plane.Changed.Next()
		begun = e.beginEndings(begun)
		var again <-chan time.Time
		if len(begun) > 0 {
			again = time.After(stopAgainAfter)
		}
		select {
		case <-changed:
		case <-again:
		case <-e.ctx.Done():
		}
	}
}

// beginEndings returns the stops that are still needed. It never repeats one that has succeeded, since the
// recording may have been extended by now.
func (e *Epoch) beginEndings(begun map[stopKey]*stopping) map[stopKey]*stopping {
	c := e.plane.Reconciled()
	needed := map[stopKey]*stopping{}
	for r := range c.Recordings.With(catalog.IsEnding) {
		if !c.Running(r) || c.CheckMayStop(r.ID) != nil {
			continue // its takeover, or a standby's copier, will change the catalog again
		}
		key := stopKey{r.ID, r.LastSpan().ID}
		s := begun[key]
		if s == nil || s.hasFailed() {
			s = e.beginStop(key, catalog.Mutation{Recording: r.ID})
		}
		needed[key] = s
	}
	return needed
}

func (s *stopping) hasFailed() bool {
	select {
	case <-s.done:
		return s.err != nil
	default:
		return false
	}
}
