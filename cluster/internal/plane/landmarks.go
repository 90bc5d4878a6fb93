package plane

import (
	"sync"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// maxLandmarks covers the batches between the commit position and the log's end.
const maxLandmarks = 2 * wire.Window

// landmarks remembers where some messages of an Aeron recording end. The zero value is empty.
type landmarks struct {
	mu    sync.Mutex // guards the other fields, and is held over nothing else
	ring  []landmark
	added int
}

// landmark names its message's span. A cut then needs to tell nobody, since what comes after it is in another.
type landmark struct {
	mark catalog.Mark
	span batch.SpanID
}

// add remembers a mark, in place of the oldest.
func (l *landmarks) add(recording *catalog.Recording, mark catalog.Mark) {
	added := landmark{mark: mark, span: recording.CursorAt(mark.Position).Span}
	if added.span == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.ring) < maxLandmarks {
		l.ring = append(l.ring, added)
	} else {
		l.ring[l.added%maxLandmarks] = added
	}
	l.added++
}

// furthest returns the furthest usable mark beyond best that is in the recording's present history, or else best.
func (l *landmarks) furthest(
	recording *catalog.Recording, best catalog.Mark, usable func(catalog.Mark) bool,
) catalog.Mark {
	l.mu.Lock()
	defer l.mu.Unlock()
	for age := range l.ring { // the newest is nearly always the furthest
		known := l.ring[(l.added-1-age)%maxLandmarks]
		isFurther := known.mark.Position > best.Position && usable(known.mark)
		if isFurther && recording.CursorAt(known.mark.Position).Span == known.span {
			best = known.mark
		}
	}
	return best
}
