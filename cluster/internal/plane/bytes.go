package plane

import (
	"cmp"
	"errors"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
)

// ByteAt returns the byte position, as Aeron counts them, at which the message before a position ends. It reads
// this member's files, unless that message is among the last to be appended or asked about.
func (r *Replica) ByteAt(position batch.Position) (catalog.BytePosition, error) {
	search, err := r.newByteSearch(r.View().Recording)
	if err != nil {
		return 0, err
	}
	return search.byteAt(position)
}

// ByteEnd returns the end of what is committed. Its byte position includes any padding after the last message.
func (r *Replica) ByteEnd() (catalog.Mark, error) {
	v := r.View()
	search, err := r.newByteSearch(v.Recording)
	if err != nil {
		return catalog.Mark{}, err
	}
	return search.withTail(v.committed())
}

// FindByte returns where a byte position lies among the committed messages. It is fault.OutOfRange below the
// recording's floor and beyond ByteEnd.
func (r *Replica) FindByte(at catalog.BytePosition) (layout.Place, error) {
	v := r.View()
	search, err := r.newByteSearch(v.Recording)
	if err != nil {
		return layout.Place{}, err
	}
	end, err := search.withTail(v.committed())
	if err != nil {
		return layout.Place{}, err
	}
	if floor := search.aeron.Floor; at < floor.Byte || at > end.Byte {
		return layout.Place{}, fault.New(fault.OutOfRange,
			"the byte position %d is outside recording %d; use one from %d to %d", at, r.id, floor.Byte, end.Byte)
	}
	return search.find(at, end.Position)
}

// committed is the end of the messages that are known to be committed, though they may not be held here.
func (v *View) committed() batch.Position {
	if v.Recording.Stopped {
		return v.Recording.Stop
	}
	return max(v.Commit, v.Recording.Settled())
}

// byteSearch looks for byte positions in one version of a recording. It takes none of the replica's locks but
// that of its landmarks.
type byteSearch struct {
	replica   *Replica
	recording *catalog.Recording
	aeron     *catalog.Aeron
}

func (r *Replica) newByteSearch(recording *catalog.Recording) (byteSearch, error) {
	if recording.Aeron == nil {
		return byteSearch{}, errNoBytePositions(r.id)
	}
	return byteSearch{replica: r, recording: recording, aeron: recording.Aeron}, nil
}

func errNoBytePositions(id catalog.RecordingID) error {
	return fault.New(fault.NotFound,
		"Aeron clients do not know recording %d; \"clusterctl aeron expose %d\" shows it to them", id, id)
}

// withTail returns how far the stream reaches if the recording ends at a position.
func (s byteSearch) withTail(end batch.Position) (catalog.Mark, error) {
	if at, known := s.aeron.ByteAt(end); known {
		return catalog.Mark{Position: end, Byte: at}, nil
	}
	at, err := s.byteAt(end)
	return catalog.Mark{Position: end, Byte: at}, err
}

func (s byteSearch) byteAt(position batch.Position) (catalog.BytePosition, error) {
	if floor := s.aeron.Floor; position < floor.Position {
		return 0, fault.New(fault.Purged, "the byte positions of recording %d begin at position %d, after %d",
			s.recording.ID, floor.Position, position).At(floor.Position)
	}
	from, _ := s.nearest(func(m catalog.Mark) bool { return m.Position <= position })
	if from.Position == position {
		return from.Byte, nil
	}
	if s.recording.HasFrames() {
		from.Position = position - 1 // its trailer says where it is
	}
	place, err := s.scan(from, position, layout.Endless)
	if err != nil {
		return 0, err
	}
	s.replica.landmarks.add(s.recording, place.Mark)
	return place.Mark.Byte, nil
}

// nearest returns the furthest known mark that is usable, as the floor must be. If that lies in the cold part, beyond
// may be a mark after it.
func (s byteSearch) nearest(usable func(catalog.Mark) bool) (best, beyond catalog.Mark) {
	best = s.aeron.Floor
	for _, mark := range s.aeron.Marks {
		if mark.Position > best.Position && usable(mark) {
			best = mark
		}
	}
	return s.coldMarks(s.replica.landmarks.furthest(s.recording, best, usable), usable)
}

// find is FindByte among the messages before end.
func (s byteSearch) find(at catalog.BytePosition, end batch.Position) (layout.Place, error) {
	from, beyond := s.nearest(func(m catalog.Mark) bool { return m.Byte <= at && m.Position <= end })
	if !s.recording.HasFrames() {
		return s.scan(from, end, at)
	}

	var err error
	if beyond.Byte > at {
		from, err = s.approach(at, from, beyond)
	} else {
		from, err = s.bisect(at, from, end)
	}
	if err != nil {
		return layout.Place{}, err
	}
	place, err := s.scan(from, end, at)
	if err != nil {
		return layout.Place{}, err
	}
	// A batch may begin after padding, so only the one before it says where its first message's forerunner ends.
	place.Mark.Byte, err = s.byteAt(place.Mark.Position)
	return place, err
}

// bisect returns the beginning of the batch in which to look for a byte position, in a recording of frames.
func (s byteSearch) bisect(at catalog.BytePosition, from catalog.Mark, end batch.Position) (catalog.Mark, error) {
	// Every batch from above on begins after at, and that of from.Position is the last one seen that does not.
	for below, above := from.Position, end; below < above; {
		probe := below + (above-below)/2
		h, begin, err := s.batchOf(probe)
		if err != nil {
			return from, err
		}
		if begin > at {
			above = h.First
			continue
		}
		from.Position = max(h.First, s.aeron.Floor.Position)
		clipped, _ := s.recording.Owns(h)
		below = max(clipped, probe+1)
	}
	return from, nil
}

// batchOf returns the header of the batch that holds a message, and the byte position where it begins.
func (s byteSearch) batchOf(position batch.Position) (batch.Header, catalog.BytePosition, error) {
	reader := s.replica.log.NewReader(s.recording.CursorAt(position))
	defer reader.Close()
	chunk, err := reader.Next(position + 1)
	if err != nil || isEmpty(chunk) {
		return batch.Header{}, 0, s.errUnread(position, err)
	}
	begin, _, err := layout.Bounds(chunk.Data)
	return batch.Batch(chunk.Data).Header(), begin, err
}

// scan is layout.Find over the recording's batches.
func (s byteSearch) scan(from catalog.Mark, until batch.Position, at catalog.BytePosition) (layout.Place, error) {
	reader := s.replica.log.NewReader(s.recording.CursorAt(from.Position))
	defer reader.Close()
	place := layout.Place{Mark: from, OnFrame: true}
	for place.Mark.Position < until {
		chunk, err := reader.Next(until)
		if err != nil || isEmpty(chunk) {
			return layout.Place{}, s.errUnread(place.Mark.Position, err)
		}
		if span, _ := s.recording.SpanAt(chunk.From); span.ID != chunk.Span {
			return layout.Place{}, s.errUnread(chunk.From, nil) // the recording was cut and written again meanwhile
		}
		place, err = layout.Find(s.aeron.Geometry, chunk.Data, place.Mark, chunk.End, at)
		if found := place.Mark.Position < chunk.End; found || err != nil {
			return place, err
		}
	}
	return place, nil
}

// errUnread is worth another try: retention may have overtaken the search, or damage may be under repair.
func (s byteSearch) errUnread(position batch.Position, cause error) error {
	if errors.Is(cause, fault.Damaged) && s.recording.IsCold(position) {
		return cause // nothing will mend that
	}
	s.replica.NoteIfDamaged(cause)
	return fault.New(fault.Unavailable, "%s cannot read position %d of recording %d: %v", s.replica.plane.self.Name(),
		position, s.recording.ID, cmp.Or(cause, error(errNotHeld)))
}

var errNotHeld = fault.New(fault.Unavailable, "it does not hold that message")
