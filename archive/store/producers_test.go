package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

const firstAnonymous = batch.ProducerID(1 << 63)

// raiseFormat lasts until the rig restarts on other files.
func (r *rig) raiseFormat() {
	r.apply(catalog.Mutation{RaiseFormat: catalog.Format2})
	r.store.catalog.Store(r.catalog)
	must(r.t, r.reconcile())
}

// takeTurns has so many anonymous producers write side by side, a message at a time.
func (r *rig) takeTurns(producers, turns int) {
	for range turns {
		var batches []batch.Batch
		for i := range batch.ProducerID(producers) {
			var builder batch.Builder
			builder.Add(nil)
			batches = append(batches, builder.Finish(firstAnonymous+i, r.log.NextSequence(firstAnonymous+i)))
			r.messages = append(r.messages, "")
		}
		r.log.Stamp(batches, 0)
		must(r.t, r.log.Append(batches))
	}
}

func (r *rig) purgeWithout(to batch.Position, absent func(batch.ProducerID) bool) {
	producers, err := r.log.ProducersAt(to, absent)
	must(r.t, err)
	detach := &catalog.Detach{To: r.recording().CursorAt(to), Producers: producers, Delete: true}
	r.apply(catalog.Mutation{Detach: detach})
	must(r.t, errors.Join(r.reconcile(), r.log.Sweep()))
}

func (r *rig) newestIndexSize() int {
	must(r.t, r.log.Checkpoint())
	segments := r.log.Segments()
	return len(r.image()[name(segments[len(segments)-1].First, sidecarSuffix)])
}

func TestDepartedProducersLeaveTheIndexFilesAndTheCatalog(t *testing.T) {
	const producers, turns = 400, 40
	r := newRig(t, catalog.SyncNone, 64<<10)
	r.takeTurns(producers, turns)
	atFormat1 := r.newestIndexSize()
	must(t, r.open())
	r.raiseFormat()
	rollOver := func() {
		r.log.EndSegment()
		r.fill(1)
	}
	rollOver()
	if size := r.newestIndexSize(); size > 20*producers || atFormat1 < 3*producers*turns {
		t.Errorf("an index file has %d bytes, and had %d at format 1", size, atFormat1)
	}

	must(t, r.open())
	find := func(producer batch.ProducerID, sequence batch.Sequence) (batch.Position, error) {
		first, stored, err := r.log.FindResent(batch.Header{Producer: producer, Sequence: sequence, Count: 1}, 0)
		if err == nil && !stored {
			t.Fatalf("number %d of producer %x passes for new", sequence, producer)
		}
		return first, err
	}
	if first, err := find(firstAnonymous+7, 1); err != nil || first != producers+7 {
		t.Errorf("after a restart, an early batch is at %d, %v", first, err)
	}

	r.purgeWithout(producers*turns, func(id batch.ProducerID) bool { return id != firstAnonymous+7 })
	rollOver()
	if inCatalog, inIndex := len(r.recording().Producers), r.newestIndexSize(); max(inCatalog, inIndex) > 7<<10 {
		t.Errorf("after the purge, the catalog has %d bytes and an index file %d", inCatalog, inIndex)
	}
	if first, err := find(firstAnonymous+7, 1); err != nil || first != producers+7 {
		t.Errorf("a connected producer's purged batch is at %d, %v", first, err)
	}
	if _, err := find(firstAnonymous+8, turns-1); !errors.Is(err, fault.OutcomeUnknown) {
		t.Errorf("a forgotten producer's resend gave %v", err)
	}
}

func TestAWindowIsRecalledThroughAChainOfIndexFiles(t *testing.T) {
	const producers, turns = 100, 64
	r := newRig(t, catalog.SyncNone, 16<<10)
	r.raiseFormat()
	r.takeTurns(producers, turns)
	must(t, r.log.Checkpoint())
	lost := r.log.Segments()[15].First
	r.edit(func(image crashfs.Image) { delete(image, name(lost, sidecarSuffix)) })
	must(t, r.open())
	for sequence := range batch.Sequence(turns) {
		first, stored, err := r.log.FindResent(batch.Header{Producer: firstAnonymous + 3, Sequence: sequence, Count: 1}, 0)
		if want := batch.Position(sequence*producers + 3); !stored || first != want {
			t.Fatalf("number %d is at %d, want %d: %v", sequence, first, want, err)
		}
	}
}

// sender is a producer in the model, with the positions of the messages that the log has taken from it.
type sender struct {
	name   string
	id     batch.ProducerID
	stored []batch.Position
}

// send does what a leader does with a message, which is a resend if the sender has used its number before.
func (r *rig) send(s *sender, number int) (refusal error) {
	if s.name != "" && r.recording().Claims[s.name].Producer != s.id {
		return r.recording().CheckNotReleased(s.name)
	}
	since := catalog.Unbounded
	if number < len(s.stored) {
		since = s.stored[number]
	}
	h := batch.Header{Producer: s.id, Sequence: batch.Sequence(number), Count: 1}
	first, stored, err := r.log.FindResent(h, since)
	switch {
	case err != nil:
		return err
	case stored && first != since:
		r.t.Fatalf("number %d of %+v is acknowledged at %d", number, s, first)
	case !stored && number < len(s.stored):
		r.t.Fatalf("number %d of %+v would be stored twice", number, s)
	case !stored:
		var builder batch.Builder
		builder.Add(nil)
		batches := []batch.Batch{builder.Finish(s.id, h.Sequence)}
		s.stored = append(s.stored, r.log.End())
		r.messages = append(r.messages, "")
		r.log.Stamp(batches, 0)
		must(r.t, r.log.Append(batches))
	}
	return nil
}

func TestNoResendIsStoredTwiceWhateverTheTableDrops(t *testing.T) {
	refusals := map[fault.Code]int{}
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { resendAtRandom(t, seed, refusals) })
	}
	if refusals[fault.Fenced] == 0 || refusals[fault.OutcomeUnknown] == 0 || refusals[fault.Conflict] == 0 {
		t.Errorf("some kind of refusal was never reached: %v", refusals)
	}
}

func resendAtRandom(t *testing.T, seed uint64, refusals map[fault.Code]int) {
	random := rand.New(rand.NewPCG(seed, 1))
	r := newRig(t, catalog.SyncNone, 16<<10)
	r.raiseFormat()
	var senders []*sender
	for round := range 40 {
		// A new crowd writes side by side, and leaves.
		var crowd []*sender
		for range 20 {
			s := &sender{id: firstAnonymous + batch.ProducerID(len(senders))}
			if random.IntN(4) == 0 {
				s.name = fmt.Sprint("job-", len(senders))
				r.apply(catalog.Mutation{Claim: s.name})
				s.id = r.recording().Claims[s.name].Producer
			}
			crowd, senders = append(crowd, s), append(senders, s)
		}
		must(t, r.reconcile())
		for range 400 {
			s := crowd[random.IntN(len(crowd))]
			must(t, r.send(s, len(s.stored)))
		}

		segments := r.log.Segments()
		switch victim := senders[random.IntN(len(senders))]; random.IntN(5) {
		case 0:
			if to := segments[random.IntN(len(segments))].First; to > r.recording().Start {
				r.purgeWithout(to, func(batch.ProducerID) bool { return true })
			}
		case 1: // a failover, which drops an uncommitted tail
			end := r.log.End() - batch.Position(random.IntN(300))
			r.newSpan(end)
			for _, s := range crowd {
				s.stored = slices.DeleteFunc(s.stored, func(at batch.Position) bool { return at >= end })
			}
		case 2:
			must(t, errors.Join(r.log.Checkpoint(), r.open()))
		case 3: // a member that has copied the segments, and made its own index files
			must(t, r.log.Checkpoint())
			r.edit(func(image crashfs.Image) {
				for path := range image {
					if strings.HasSuffix(path, sidecarSuffix) {
						delete(image, path)
					}
				}
			})
			must(t, r.open())
		default:
			for _, s := range append(crowd[:5:5], victim) {
				if s.name != "" {
					r.apply(catalog.Mutation{ReleaseName: s.name})
				}
			}
		}
		must(t, r.reconcile())

		for range 100 {
			s := senders[random.IntN(len(senders))]
			if len(s.stored) == 0 {
				continue
			}
			number := random.IntN(len(s.stored))
			err := r.send(s, number)
			released := r.recording().HasReleased(s.name)
			if err != nil && !released && s.stored[0] >= r.recording().Start {
				t.Fatalf("round %d: number %d of %+v is in the log, and was refused: %v", round, number, s, err)
			} else if err != nil {
				refusals[fault.From(err, "").Code]++
			}
			if next := r.log.NextSequence(s.id); s.name != "" && !released && int(next) != len(s.stored) {
				t.Fatalf("round %d: %+v goes on from %d", round, s, next)
			}
		}
	}
}
