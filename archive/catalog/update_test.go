package catalog

import (
	"bytes"
	"testing"
)

// Whatever a source sends, a standby either refuses it or can hold it, store it and look things up in it.
func FuzzUpdates(f *testing.F) {
	source := coldFixture(f)
	for update := range source.UpdatesSince(&Catalog{}) {
		f.Add(update.Encode())
	}
	f.Add([]byte(`{"head":{"index":3},"recordings":{"gone":[1]},"consumers":{"put":[{"id":2,"name":"risk"}]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		update, err := DecodeUpdate(data)
		if err != nil {
			return
		}
		picture := (&Catalog{}).Updated(update).Updated(update)
		standby := &Catalog{Head: Head{RaisedTo: Format2, Site: Site{Standing: Standing{Role: SiteStandby}}}}
		change := Copy{Update: update}
		change.Update.Recordings = Changes[*Recording]{}
		for r := range picture.Recordings.All() {
			_ = r.SharedWith(picture.NewestDay(r), r.Settled())
			step := CopyStep{Recording: r.ID, At: r.Start, Adopt: &Adopt{Entry: r, Afresh: true}}
			change.Steps = append(change.Steps, step)
		}
		standby, _, err = standby.Apply(1, Mutation{Site: &SiteChange{Copy: &change}})
		if err != nil {
			t.Fatal(err)
		}
		if again, err := decodeSnapshot(standby.Encode()); err != nil || !bytes.Equal(again.Encode(), standby.Encode()) {
			t.Fatalf("the catalog reads back as another, or gives %v", err)
		}
	})
}

func TestAStandbysPictureFollowsItsSourceThroughUpdatesOfBoundedSize(t *testing.T) {
	source, picture := coldFixture(t), &Catalog{}
	follow := func(was *Catalog) (updates int) {
		for update := range source.UpdatesSince(was) {
			encoded := update.Encode()
			decoded, err := DecodeUpdate(encoded)
			if err != nil || len(encoded) > 2*UpdateBytes {
				t.Fatalf("an update of %d bytes gives %v", len(encoded), err)
			}
			picture = picture.Updated(decoded)
			updates++
		}
		for update := range source.UpdatesSince(picture) {
			if left := update.Encode(); !bytes.Equal(left, Update{Head: update.Head}.Encode()) {
				t.Fatalf("the picture lacks %.300s", left)
			}
		}
		return updates
	}
	follow(&Catalog{})

	was := source
	for stream := range StreamID(2000) {
		create := &Create{Channel: "many", Stream: stream, SegmentSize: MinSegmentSize}
		source, _, _ = source.Apply(source.Index+1, Mutation{Epoch: source.Epoch.Number, Create: create})
	}
	if updates := follow(was); updates < 2 || picture.Recordings.Len() != was.Recordings.Len()+2000 {
		t.Fatalf("%d updates have given %d recordings", updates, picture.Recordings.Len())
	}
}

func TestAStandbyNotesALossOnlyOfWhatItsSourceMayLack(t *testing.T) {
	for _, rejoining := range []bool{false, true} {
		c := fixture(t)
		c.Site = Site{Standing: Standing{Role: SiteStandby}, Rejoining: rejoining}
		start := StartSpan{Recording: 1, First: 30, After: 9, AcceptLoss: true}
		c = advance(t, c, Mutation{StartSpans: []StartSpan{start}})
		if noted := len(c.Recordings.Get(1).Cuts) > 0; noted != rejoining {
			t.Errorf("with rejoining %v, a loss is noted: %v", rejoining, noted)
		}
	}
}
