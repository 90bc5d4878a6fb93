package sim

import (
	"errors"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/coldtest"
)

// A backup uploads up to where the recording ended when it began. After a truncation that may be inside a new batch.
func TestAStandbyCopiesFromObjectsThatMeetInsideABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newWorld(t, 1, 1), t.Context()
		near, far := w.nodes[0], w.addSite("B", 1).machines
		near.site.store = coldtest.NewMemory()
		w.startAll()
		source, standby := w.clientOf([]*node{near}, patience), w.clientOf(far, patience)
		recording, err := source.Start(ctx, "orders", 1, client.StartOptions{})
		w.must(err)
		id := recording.ID
		change := func(_ client.Recording, err error) { w.must(err) }
		publishBatch := func(count int) {
			publisher, err := source.Publisher(ctx, id, client.PublisherOptions{})
			w.must(err)
			for range count { // all but the first wait for its answer, and then go together
				_, err = publisher.PublishAsync(ctx, []byte("order"))
				w.must(err)
			}
			w.must(publisher.Close(ctx))
		}
		_, err = source.Backup(ctx, nil)
		w.must(err)

		publishBatch(5)
		slow := func(*rand.Rand) (time.Duration, error) { return 100 * ms, nil }
		near.storeTrouble.Store(&storeTrouble{fault: slow})
		backedUp := make(chan error, 1)
		go func() {
			_, err := source.Backup(ctx, nil)
			backedUp <- err
		}()
		time.Sleep(150 * ms) // it has found the store, and is uploading
		change(source.Stop(ctx, id))
		change(source.Truncate(ctx, id, 2))
		change(source.Extend(ctx, id))
		publishBatch(6)
		publishBatch(2)
		w.must(<-backedUp)

		change(source.SetRetention(ctx, id, client.Retention{LocalAge: ms}))
		w.eventually("the files to go", lookEvery, func() error {
			if r, err := source.Describe(ctx, id); err != nil || r.LocalFrom != 10 {
				return errors.Join(err, errors.New("they are there"))
			}
			return nil
		})
		_, err = standby.StartStandby(ctx, client.StandbyOptions{Source: []string{near.address()}})
		w.must(err)
		w.eventually("the copy", lookEvery, func() error {
			if r, err := standby.Describe(ctx, id); err != nil || r.End != 10 {
				return errors.Join(err, errors.New("it lacks messages"))
			}
			return nil
		})
	})
}
