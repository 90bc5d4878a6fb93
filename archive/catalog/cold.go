package catalog

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// ColdStore is what a cluster knows of the store that it uploads to. It is zero if there is none.
type ColdStore struct {
	// Marker is the key of an object that the cluster wrote when it adopted the store, and never deletes. A store is
	// known by that and not by its URL, since one URL can lead two members to different places.
	Marker string `json:"marker"`
	// URL is where the member that adopted the store found it. It is only for messages.
	URL     string     `json:"url,omitempty"`
	Adopted batch.Time `json:"adopted,omitempty"`
	Backup  Backup     `json:"backup,omitzero"`
}

// InUse reports whether the cluster has adopted a store.
func (s ColdStore) InUse() bool { return s.Marker != "" }

// Backup is a cluster's newest manifest.
type Backup struct {
	Manifest string `json:"manifest"`
	// Covers is a time before which all that was committed is in the manifest.
	Covers batch.Time `json:"covers,omitempty"`
}

// Cold is how much of a recording is in the cold store. It is zero while the recording has no objects.
type Cold struct {
	// End is how far the objects go on from the recording's start. Recording.Uploaded is for reading it.
	End batch.Position `json:"end,omitempty"`
	// Producers is the encoded producer state as of ProducersAt, where the last object ended when it was entered.
	Producers   []byte         `json:"producers,omitempty"`
	ProducersAt batch.Position `json:"producers_at,omitempty"`
}

// Uploaded is the position below which all of the recording, from its start, is in the cold store.
func (r *Recording) Uploaded() batch.Position { return max(r.Start, r.Cold.End) }

// UploadedProducers returns the producer state for a copy that ends at Uploaded, and the position that it is as of.
// After a cut that position lies further on, and the state has to be cut too.
func (r *Recording) UploadedProducers() (state []byte, at batch.Position) {
	if r.ProducersAt >= r.Uploaded() {
		return r.Producers, r.ProducersAt
	}
	return r.Cold.Producers, r.Cold.ProducersAt
}

// ColdChange is a change to what the catalog knows of the cold store. It has exactly one operation.
type ColdChange struct {
	// Adopt begins the use of a store, and Forget ends it.
	Adopt   *ColdStore `json:"adopt,omitempty"`
	Forget  bool       `json:"forget,omitempty"`
	Upload  *Upload    `json:"upload,omitempty"`
	Offload *Offload   `json:"offload,omitempty"`
	// Missing drops the row of an object that the store has lost, so that its messages are uploaded again.
	Missing ObjectNumber `json:"missing,omitempty"`
	Backup  *Backup      `json:"backup,omitempty"`
	// Marker comes with Backup, and names the store that has the manifest.
	Marker string `json:"marker,omitempty"`
}

// Upload enters an object, in place of those that it covers.
type Upload struct {
	// Marker names the store that has it.
	Marker  string        `json:"marker"`
	Object  Object        `json:"object"`
	EndByte *BytePosition `json:"end_byte,omitempty"`
	// Producers is the producer state as of the object's end.
	Producers []byte `json:"producers,omitempty"`
}

func (c *Catalog) changeCold(change ColdChange, now batch.Time) error {
	switch {
	case change.Adopt != nil && c.ColdStore.InUse():
		return fault.New(fault.Conflict, "the cluster has a cold store already")
	case change.Adopt != nil:
		c.ColdStore = ColdStore{Marker: change.Adopt.Marker, URL: change.Adopt.URL, Adopted: now}
		return nil
	case !c.ColdStore.InUse():
		return fault.New(fault.Conflict, "the cluster has no cold store; start its members with --cold-store")
	case change.Forget:
		return c.forgetColdStore()
	case change.Upload != nil:
		return c.enterUpload(*change.Upload)
	case change.Offload != nil:
		return c.offload(*change.Offload)
	case change.Missing != 0:
		return c.dropMissing(change.Missing)
	case change.Backup != nil && change.Marker != c.ColdStore.Marker:
		return fault.New(fault.Unavailable, "the cold store has changed meanwhile; try again")
	case change.Backup != nil:
		c.ColdStore.Backup = *change.Backup
		return nil
	}
	return errNoOperation
}

func (c *Catalog) enterUpload(u Upload) error {
	o := ObjectRow{
		Number: c.LastObject + 1, Recording: u.Object.Recording, First: u.Object.First, End: u.Object.End,
		EndByte: u.EndByte, Object: u.Object,
	}
	r, err := c.edit(o.Recording)
	if err != nil {
		return err
	}
	splits := func(at batch.Position) bool {
		holder := c.Objects.At(r.ID, at)
		return holder != nil && holder.First < at
	}
	sameHistory := u.Object.Span != 0 && r.CursorAt(o.End).Span == u.Object.Span
	joinsOn := r.LocalStart() <= o.First && o.First <= r.Uploaded()
	fits := joinsOn && o.First < o.End && !splits(o.First) && !splits(o.End)
	if !sameHistory || !fits || u.Marker != c.ColdStore.Marker {
		return changedMeanwhile(r)
	}
	c.LastObject++
	c.Objects.dropWithin(r.ID, Range{o.First, o.End})
	c.Objects.add(&o)
	r.Cold.End = c.Objects.Reach(r.ID, r.Uploaded())
	if o.End >= r.Cold.ProducersAt || c.Objects.Last(r.ID) == &o {
		r.Cold.Producers, r.Cold.ProducersAt = u.Producers, o.End
	}
	return nil
}

// dropMissing keeps the row of messages that members no longer have, since a reader must get an error there.
func (c *Catalog) dropMissing(number ObjectNumber) error {
	o := c.Objects.Get(uint64(number))
	if o == nil {
		return nil
	}
	r, err := c.edit(o.Recording)
	if err != nil {
		return err
	}
	if o.End > r.Start && o.First < r.LocalStart() {
		return fault.New(fault.Conflict, "only the cold store had positions %d to %d of recording %d",
			o.First, o.End, r.ID).At(o.First)
	}
	c.Objects.drop(o)
	if o.End > r.Start {
		r.Cold.End = min(r.Cold.End, o.First)
	}
	return nil
}

func (c *Catalog) forgetColdStore() error {
	for r := range c.Recordings.All() {
		if r.HasColdPart() {
			return fault.New(fault.Conflict,
				"positions %d to %d of recording %d are only in the cold store; copy the store to its new place, "+
					"or purge them first", r.Start, r.LocalStart(), r.ID)
		}
	}
	for r := range c.Recordings.With(HasSpareFiles) { // one by one, since the index has to follow
		own := *r
		own.Cold = Cold{}
		c.Recordings.Put(&own)
	}
	c.Recordings.rewriteAll(func(r *Recording) { r.Cold = Cold{} })
	c.Objects = Objects{}
	c.ColdStore = ColdStore{}
	return nil
}

// neededForUpload is the position from which retention must wait for the cold store.
func (c *Catalog) neededForUpload(r *Recording) batch.Position {
	complete := r.Stopped && r.Uploaded() == r.Stop
	if !c.ColdStore.InUse() || complete {
		return Unbounded
	}
	return r.Uploaded()
}

// settleObjects follows every mutation, and brings the objects in line with whatever it did to recordings. So no
// operation has to think of them.
func (c *Catalog) settleObjects(before *Catalog) {
	if !c.ColdStore.InUse() {
		return
	}
	changed := slices.Collect(c.ChangedSince(before))
	for _, id := range changed {
		if move, moved := c.movedInto(id); moved {
			c.Objects.dropWithin(id, Range{move.First, move.End})
			c.Objects.move(move.From, id)
		}
	}
	for _, id := range changed {
		r := c.Recordings.Get(id)
		if r == nil {
			c.Objects.dropWithin(id, Range{0, Unbounded})
			continue
		}
		cold := c.trimObjects(r, before.Recordings.Get(id))
		purged := before.purgedFromColdPart(r)
		if cold.End != r.Cold.End || cold.ProducersAt != r.Cold.ProducersAt || purged > 0 {
			own := *r
			own.ColdBytes -= purged
			own.Cold = cold
			c.Recordings.Put(&own)
		}
	}
}

// movedInto returns the migration into a recording that the newest entry has made.
func (c *Catalog) movedInto(id RecordingID) (move Move, moved bool) {
	if r := c.Recordings.Get(id); r != nil && len(r.Moves) > 0 {
		move = r.Moves[len(r.Moves)-1]
	}
	return move, move.Index == c.Index
}

// trimObjects drops the objects of messages that a recording no longer has, and returns what is left.
func (c *Catalog) trimObjects(r, was *Recording) Cold {
	end := Unbounded
	switch {
	case r.Stopped:
		end = r.Stop
	case r.LastSpan().ID == c.NewestSpan():
		end = r.LastSpan().First // the span has just begun, so nothing in it can have been uploaded
	}
	c.Objects.cut(r.ID, end)
	c.Objects.dropWithin(r.ID, Range{0, r.DeletedBelow})
	for _, expired := range r.Expired {
		c.Objects.dropWithin(r.ID, expired)
	}
	if was == nil || c.Objects.Last(r.ID) == nil {
		return Cold{}
	}
	known := min(r.Uploaded(), end)
	if r.Start < was.Start {
		known = r.Start
	}
	cold := r.Cold
	cold.End = c.Objects.Reach(r.ID, known)
	return cold
}
