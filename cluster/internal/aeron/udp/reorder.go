package udp

import (
	"iter"
	"slices"
	"sort"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

// maxPieces bounds the work of putting one datagram in its place.
const maxPieces = 4096

// Run is consecutive whole frames, which cover the positions from Start up to End.
type Run struct {
	Start, End frame.Position
	Frames     []byte
}

// from returns the frames that begin at or after a position. It reports false if that lies inside a frame.
func (r Run) from(position frame.Position) (Run, bool) {
	for r.Start < position && len(r.Frames) > 0 {
		first := frame.Frame(r.Frames)
		r.Start += first.Span()
		r.Frames = r.Frames[first.Size():]
	}
	return r, r.Start == position
}

// until returns the frames that end at or before a position.
func (r Run) until(position frame.Position) Run {
	end, size := r.Start, 0
	for f := range frame.All(r.Frames) {
		if end+f.Span() > position {
			break
		}
		end += f.Span()
		size += len(f)
	}
	return Run{r.Start, end, r.Frames[:size]}
}

// piece is frames that came early. They are early[from:to].
type piece struct {
	start, end frame.Position
	from, to   int
}

// reorder puts datagrams in order and drops repeats. Its memory grows as needed, to about four times its capacity.
type reorder struct {
	// capacity is how far beyond what was last taken a datagram may reach.
	capacity int
	// ready is what has come in order since the last take, and spare is the buffer which that take returned.
	ready Run
	spare []byte
	// pieces are sorted, do not overlap, and begin after ready.End.
	pieces []piece
	early  []byte
}

func newReorder(start frame.Position, capacity int) reorder {
	return reorder{capacity: capacity, ready: Run{Start: start, End: start}}
}

// taken is how far the owner has read, and received how far nothing is missing.
func (r *reorder) taken() frame.Position    { return r.ready.Start }
func (r *reorder) received() frame.Position { return r.ready.End }

// insert copies what is new in a datagram. It reports false if there is no room for it.
func (r *reorder) insert(datagram Run) bool {
	switch {
	case datagram.End <= r.received():
		return true
	case datagram.Start+frame.Position(len(datagram.Frames)) > r.taken()+frame.Position(r.capacity):
		return false
	case datagram.Start > r.received():
		return r.hold(datagram)
	}
	r.extend(datagram)
	if len(r.pieces) > 0 {
		r.release()
	}
	return true
}

func (r *reorder) extend(run Run) {
	if fresh, onFrame := run.from(r.received()); onFrame {
		r.ready.Frames = append(r.ready.Frames, fresh.Frames...)
		r.ready.End = fresh.End
	}
}

// release moves on the pieces that nothing is missing before.
func (r *reorder) release() {
	n := 0
	for ; n < len(r.pieces) && r.pieces[n].start <= r.received(); n++ {
		p := r.pieces[n]
		r.extend(Run{p.start, p.end, r.early[p.from:p.to]})
	}
	r.pieces = slices.Delete(r.pieces, 0, n)
	if len(r.pieces) == 0 {
		r.early = r.early[:0]
	}
}

func (r *reorder) hold(run Run) bool {
	// A resent datagram need not hold the same frames as the first one did, so it may overlap on either side.
	i := sort.Search(len(r.pieces), func(i int) bool { return r.pieces[i].start > run.Start })
	if i > 0 && r.pieces[i-1].end > run.Start {
		run, _ = run.from(r.pieces[i-1].end)
	}
	if i < len(r.pieces) {
		run = run.until(r.pieces[i].start)
	}
	if len(run.Frames) == 0 {
		return true
	}
	if len(r.early)+len(run.Frames) > 2*r.capacity {
		r.compact()
	}
	from, to := len(r.early), len(r.early)+len(run.Frames)
	switch {
	case i > 0 && r.pieces[i-1].end == run.Start && r.pieces[i-1].to == from:
		r.pieces[i-1].end, r.pieces[i-1].to = run.End, to
	case len(r.pieces) < maxPieces:
		r.pieces = slices.Insert(r.pieces, i, piece{run.Start, run.End, from, to})
	default:
		return false
	}
	r.early = append(r.early, run.Frames...)
	return true
}

// compact forgets released pieces, which pile up while there is always some gap.
func (r *reorder) compact() {
	var kept []byte
	for i, p := range r.pieces {
		r.pieces[i].from = len(kept)
		kept = append(kept, r.early[p.from:p.to]...)
		r.pieces[i].to = len(kept)
	}
	r.early = kept
}

// take returns what is ready. That stays valid until the next take.
func (r *reorder) take() Run {
	run := r.ready
	if len(run.Frames) > 0 {
		r.ready = Run{Start: run.End, End: run.End, Frames: r.spare[:0]}
		r.spare = run.Frames
	}
	return run
}

// gaps yields what is missing below a position, in order.
func (r *reorder) gaps(below frame.Position) iter.Seq2[frame.Position, frame.Position] {
	return func(yield func(from, to frame.Position) bool) {
		from := r.received()
		for _, p := range r.pieces {
			if from < min(p.start, below) && !yield(from, p.start) {
				return
			}
			from = p.end
		}
		if from < below {
			yield(from, below)
		}
	}
}

// shrink lets go of the buffers that hold nothing.
func (r *reorder) shrink() {
	r.spare = nil
	if len(r.ready.Frames) == 0 {
		r.ready.Frames = nil
	}
	if len(r.pieces) == 0 {
		r.pieces, r.early = nil, nil
	}
}
