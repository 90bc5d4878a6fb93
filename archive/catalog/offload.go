package catalog

import (
	"iter"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Offload leaves a recording's oldest files to the cold store, so that every member deletes them.
type Offload struct {
	Recording RecordingID `json:"recording"`
	// From is where the files began when the leader read their objects back. An attach or a migration can lower that.
	From batch.Position `json:"from,omitempty"`
	// To is the first position of a segment, with the span before it, so that a cut since it was chosen shows.
	To Cursor `json:"to"`
	// Producers is the producer state as of there.
	Producers []byte `json:"producers,omitempty"`
	// EndsSegment means that To is the log's end, so that the next batch must begin a segment.
	EndsSegment bool `json:"ends_segment,omitempty"`
	// Checked is the catalog's LastObject when the leader read the objects back. It has not seen any later one.
	Checked ObjectNumber `json:"checked"`
}

// UploadedSegment is as much of one segment as the cold store has.
type UploadedSegment struct {
	First, End batch.Position
	Bytes      int64
	// Newest is the time of the last message.
	Newest batch.Time
}

// UploadedSegments yields those within a range of a recording. The range must begin where a segment does.
func (c *Catalog) UploadedSegments(id RecordingID, within Range) iter.Seq[UploadedSegment] {
	return func(yield func(UploadedSegment) bool) {
		segment := UploadedSegment{First: within.First, End: within.First}
		for row := range c.Objects.From(id, within.First) {
			if row.End > within.End {
				break
			}
			if row.Object.StartsSegment && segment.End > segment.First {
				if !yield(segment) {
					return
				}
				segment = UploadedSegment{First: row.First}
			}
			segment.End, segment.Newest = row.End, row.Object.Newest
			segment.Bytes += row.bytesInHistory()
		}
		if segment.End > segment.First {
			yield(segment)
		}
	}
}

// bytesInHistory leaves out what a cut has dropped, and takes the messages to be all alike for that.
func (o *ObjectRow) bytesInHistory() int64 {
	if !o.Clipped() {
		return o.Object.Bytes
	}
	return int64(float64(o.Object.Bytes) * float64(o.End-o.First) / float64(o.Object.End-o.First))
}

// ColdPart is the positions that only the cold store has. It may be empty.
func (r *Recording) ColdPart() Range { return Range{r.Start, r.LocalStart()} }

// SparePart is the positions that both the cold store and the members have. It may be empty.
func (r *Recording) SparePart() Range {
	return Range{r.LocalStart(), max(r.LocalStart(), r.Uploaded())}
}

// OldestSpareDay returns the first day of a recording's chain that has a spare part, or nil.
func (c *Catalog) OldestSpareDay(r *Recording) *Recording {
	if r.Chain != 0 {
		return first(c.Recordings.find(spareDayTerm(r.Chain), oldestFirst))
	}
	if r.Has(HasSpareFiles) {
		return r
	}
	return nil
}

func spareDayTerm(chain RecordingID) term { return term{kind: bySpareDay, number: uint64(chain)} }

func (c *Catalog) offload(o Offload) error {
	r, err := c.edit(o.Recording)
	if err != nil {
		return err
	}
	to := o.To.Position
	if to <= r.LocalStart() {
		return nil
	}
	if to > r.Uploaded() {
		return fault.New(fault.Conflict, "the cold store has recording %d only up to position %d, so its files stay",
			r.ID, r.Uploaded()).At(r.Uploaded())
	}
	sameHistory := o.To.Span != 0 && r.CursorAt(to) == o.To
	gainedAFront := r.LocalStart() < o.From
	if !sameHistory || gainedAFront || c.Objects.At(r.ID, to-1).End != to {
		return changedMeanwhile(r)
	}
	for row := range c.Objects.From(r.ID, r.LocalStart()) {
		if row.First >= to {
			break
		}
		if row.Number > o.Checked {
			return changedMeanwhile(r)
		}
	}
	if o.EndsSegment {
		if !c.MayEndSegment(r, to) {
			return changedMeanwhile(r)
		}
		r.SealedAt = to
	}
	c.BeginFilesAt(r, to, o.Producers)
	return nil
}

// MayEndSegment reports whether this site may end a recording's last segment at its end. A standby may only where its
// source will too. A purge takes whole segments, so one site could not follow the other's if their segments differed.
func (c *Catalog) MayEndSegment(r *Recording, end batch.Position) bool {
	sourceStopped := r.Stopped && r.Stop == end && !r.Delayed.Interrupted
	return c.Site.TakesWrites() || sourceStopped || r.SealedAt == end
}

// BeginFilesAt leaves all below a position to the cold store, where one of the recording's rows must end.
// producers is the producer state as of there. It is for a copy of the recording that nobody shares yet.
func (c *Catalog) BeginFilesAt(r *Recording, at batch.Position, producers []byte) {
	if at <= r.LocalStart() {
		return
	}
	for segment := range c.UploadedSegments(r.ID, Range{r.LocalStart(), at}) {
		r.ColdBytes += segment.Bytes
		r.ColdNewest = segment.Newest
	}
	r.LocalFrom = at
	if at > r.ProducersAt {
		r.Producers, r.ProducersAt = producers, at
	}
}

// purgedFromColdPart returns how many bytes a later state of a recording lacks at the front of its cold part.
func (c *Catalog) purgedFromColdPart(later *Recording) (bytes int64) {
	was := c.Recordings.Get(later.ID)
	if was == nil || !later.HasColdPart() {
		return 0
	}
	for segment := range c.UploadedSegments(later.ID, Range{was.Start, later.Start}) {
		bytes += segment.Bytes
	}
	return bytes
}
