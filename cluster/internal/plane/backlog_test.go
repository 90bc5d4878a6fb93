package plane

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// manyLacking is more than can be open, and listed from the backlog, at once.
const manyLacking = crowdedAbove + 3*backlogShare

// newLackingRig is a follower that hears all at once of many stopped recordings, with one message each. It has
// no peer to copy them from.
func newLackingRig(t *testing.T) archiveRig {
	disk := &watchedFolders{FS: vfs.OS()}
	r := archiveRig{newRigOn(t, other, store.StoreOptions{FS: disk, CatalogUnsynced: true}), disk}
	span := r.Opened(orders).View().Recording.LastSpan().ID
	r.apply(catalog.Mutation{Recording: orders, Stop: &catalog.Stop{Span: span}})
	apply := func(m catalog.Mutation) *catalog.Catalog {
		m.Epoch = r.store.Applied().Epoch.Number
		_, err := r.store.Apply(r.store.Applied().Index+1, m)
		must(t, err)
		return r.store.Applied()
	}
	for i := range manyLacking {
		create := &catalog.Create{Channel: "day", Stream: catalog.StreamID(i), SegmentSize: catalog.MinSegmentSize}
		c := apply(catalog.Mutation{Create: create})
		stop := &catalog.Stop{Span: c.Recordings.Get(c.LastRecording).LastSpan().ID, At: 1}
		apply(catalog.Mutation{Recording: c.LastRecording, Stop: stop})
	}
	r.apply(catalog.Mutation{Recording: orders, Purge: true})
	return r
}

// expectLacking fails unless the report accounts for so many recordings. It returns how many it lists.
func (r archiveRig) expectLacking(want int) (listed int) {
	r.t.Helper()
	report := r.Report()
	for _, h := range report.Holdings {
		if h.Current || h.Held != 0 {
			r.t.Fatalf("the member claims %+v", h)
		}
	}
	if got := len(report.Holdings) + int(report.Unlisted); got != want {
		r.t.Fatalf("the report has %d holdings and %d unlisted; want %d in all", len(report.Holdings), report.Unlisted, want)
	}
	return len(report.Holdings)
}

func (r archiveRig) oneInBacklog() (id catalog.RecordingID) {
	r.await("a backlog", func() bool {
		_, ids, _ := r.openAndBacklog(1)
		for _, id = range ids {
			return true
		}
		return false
	})
	return id
}

func TestAMemberThatLacksManyRecordingsKeepsFewOpen(t *testing.T) {
	t.Parallel()
	r := newLackingRig(t)
	if listed := r.expectLacking(manyLacking); listed != manyLacking {
		t.Errorf("at format 1 the report lists only %d recordings, and an older leader would count on the others", listed)
	}
	r.apply(catalog.Mutation{RaiseFormat: catalog.Format2, SpanJump: 1000})
	fewOpenAndListed := func() bool {
		return len(r.allReplicas()) <= crowdedAbove+1+backlogShare && r.expectLacking(manyLacking) < manyLacking
	}
	r.await("few open replicas", fewOpenAndListed)
	r.restart(func() {})
	r.await("few open replicas after a restart", fewOpenAndListed)

	r.apply(catalog.Mutation{Recording: r.oneInBacklog(), Purge: true})
	r.expectLacking(manyLacking - 1)
}

func TestARecordingInTheBacklogCanBeCopiedAndChanged(t *testing.T) {
	t.Parallel()
	r := newLackingRig(t)
	copied, err := r.Replica(r.oneInBacklog())
	must(t, err)
	recording := copied.View().Recording
	b := oneMessage(anonymous, 0)
	h := b.Header()
	h.Span, h.Tag, h.StartsSegment = recording.LastSpan().ID, recording.Tag, true
	b.Stamp(h)
	must(t, copied.lockAndAbsorb([]batch.Batch{b}))
	copied.Release()
	r.await("the copy to rest", func() bool { return r.Opened(recording.ID) == nil })
	if _, resting := r.Resting(recording.ID); !resting {
		t.Error("the copy is closed, but not at rest")
	}
	r.expectLacking(manyLacking - 1)

	r.apply(catalog.Mutation{Recording: r.oneInBacklog(), Truncate: &catalog.Truncate{At: 0}})
	r.expectLacking(manyLacking - 2)
}
