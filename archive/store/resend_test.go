package store

import (
	"errors"
	"fmt"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

func TestResendsAcrossRestartCutAndPurge(t *testing.T) {
	r := newRig(t, catalog.SyncData, smallSegment)
	must(t, r.write(2, 4, 4))
	r.fill(5)
	expect := func(producer batch.ProducerID, sequence batch.Sequence, want string) {
		t.Helper()
		first, stored, err := r.log.FindResent(batch.Header{Producer: producer, Sequence: sequence, Count: 4}, 0)
		got := "new"
		if err != nil {
			got = string(fault.From(err, "").Code)
		} else if stored {
			got = fmt.Sprint("at ", first)
		}
		if got != want {
			t.Errorf("number %d of producer %d is %s, want %s", sequence, producer, got, want)
		}
	}
	r.crash(crashfs.Everything)
	expect(2, 4, "at 4")
	expect(1, 16, "at 24")
	expect(1, 20, "new")
	expect(1, 21, "conflict")
	expect(3, 0, "new")
	expect(3, 1, "conflict")
	expect(0, 9, "new")

	r.truncate(26)
	r.extend()
	must(t, r.reconcile())
	expect(1, 16, "conflict") // half of it is left
	expect(1, 18, "new")

	must(t, r.detach(12, true))
	r.restartOn(crashfs.Image{"recordings/": ""}) // a member that never had the purged segments
	expect(2, 4, "at 4")
	expect(2, 8, "new")
	expect(1, 4, "new")
}

func TestResendOfAnEvictedProducerIsNeverGuessed(t *testing.T) {
	const anonymous = batch.ProducerID(1 << 63)
	r := newRig(t, catalog.SyncNone, 1<<20)
	r.fill(1)
	for i := range batch.ProducerID(2049) {
		var builder batch.Builder
		builder.Add(nil)
		batches := []batch.Batch{builder.Finish(anonymous+i, 0)}
		r.log.Stamp(batches, 0)
		must(t, r.log.Append(batches))
	}
	for range 2 {
		if _, _, err := r.log.FindResent(batch.Header{Producer: anonymous, Count: 1}, 4); !errors.Is(err, fault.OutcomeUnknown) {
			t.Errorf("an evicted producer's resend gave %v", err)
		}
		if _, stored, err := r.log.FindResent(batch.Header{Producer: anonymous, Sequence: 1, Count: 1}, catalog.Unbounded); stored || err != nil {
			t.Errorf("its next batch gave %t, %v", stored, err)
		}
		if first, stored, _ := r.log.FindResent(batch.Header{Producer: anonymous + 2048, Count: 1}, 0); !stored || first != 2052 {
			t.Errorf("a recent producer's resend gave %d, %t", first, stored)
		}
		if next := r.log.NextSequence(1); next != 4 {
			t.Errorf("the named producer goes on from %d", next)
		}
		must(t, errors.Join(r.log.Checkpoint(), r.open()))
	}
}
