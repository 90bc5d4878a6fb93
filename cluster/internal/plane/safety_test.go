package plane

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

func TestAResentMessageWaitsForItsFirstCopyToCommit(t *testing.T) {
	r := newRig(t, self)
	must(t, r.connect(wire.PublishOpen{Producer: anonymous}).send(0))
	again := r.connect(wire.PublishOpen{Producer: anonymous, ResendBelow: 1})
	if must(t, again.send(0)); again.count(wire.Acked) != 0 {
		t.Fatal("it was acknowledged while only the leader held it")
	}
	r.hearHeld(1, 1)
	if acks, end := again.count(wire.Acked), r.replica().log.End(); acks != 1 || end != 1 {
		t.Errorf("there are %d acknowledgements and %d copies", acks, end)
	}
}

// A relay that was frozen delivers what it holds when it thaws, however late that is.
func TestALateOriginalIsNotStoredBesideItsResentCopy(t *testing.T) {
	r := newRig(t, self)
	abandoned := r.connect(wire.PublishOpen{Producer: anonymous})
	must(t, r.connect(wire.PublishOpen{Producer: anonymous, ResendBelow: 1}).send(0))
	log := r.replica().log
	line := newPipe(t)
	for id := anonymous + 1; log.NextSequence(anonymous) != 0; id++ { // until the producer is forgotten
		another := &session{replica: r.replica(), lead: abandoned.session.lead, conn: line.plane}
		must(t, another.store([]batch.Batch{oneMessage(id, 0)}, nil))
	}
	end := log.End()
	if err := abandoned.send(0); err == nil || log.End() != end {
		t.Errorf("the original got %v, and added %d messages", err, log.End()-end)
	}
}

func TestALeaderCommitsOnlyWhatItHoldsItself(t *testing.T) {
	r := newRig(t, self)
	must(t, r.connect(wire.PublishOpen{Producer: anonymous}).send(0))
	r.hearHeld(1, 5)
	r.hearHeld(2, 5)
	if v := r.replica().View(); v.Commit != 1 {
		t.Errorf("it holds up to %d, and has committed up to %d", v.Held, v.Commit)
	}
}

func TestAClaimFencesAConnectedHolder(t *testing.T) {
	r := newRig(t, self)
	index := r.apply(catalog.Mutation{Recording: orders, Claim: "gateway"})
	former := r.connect(wire.PublishOpen{Producer: batch.ProducerID(index), Name: "gateway", Generation: index})
	must(t, former.send(0))
	r.apply(catalog.Mutation{Recording: orders, Claim: "gateway"})
	if err := former.send(1); !errors.Is(err, fault.Fenced) || r.replica().log.End() != 1 {
		t.Errorf("the former holder got %v, and the log ends at %d", err, r.replica().log.End())
	}
}

func TestAFencedLeaderAppendsNothing(t *testing.T) {
	r := newRig(t, self)
	p := r.connect(wire.PublishOpen{Producer: anonymous})
	r.openEpoch(other)
	if err := p.send(0); !errors.Is(err, fault.Unavailable) || r.replica().log.End() != 0 {
		t.Errorf("the producer got %v, and the log ends at %d", err, r.replica().log.End())
	}
}

func TestAFencedFollowerTakesNoLiveDataAndAcknowledgesNoCopy(t *testing.T) {
	r, old := followerAt(t, 3)
	r.openEpoch(third)
	if old.send(3, 4, 0); r.replica().log.End() != 3 {
		t.Error("it appended live data")
	}
	must(t, r.replica().lockAndAbsorb([]batch.Batch{old.batchAt(3)}))
	if acks, held := old.count(wire.Held), r.replica().View().Held; acks != 0 || held != 4 {
		t.Errorf("it holds up to %d after a copy, and sent the old leader %d acknowledgements", held, acks)
	}
}

func TestACommitPositionCountsOnlyInItsOwnSpan(t *testing.T) {
	r, old := followerAt(t, 3)
	old.span += 2 // a span that this member has yet to apply, and that will cut its tail
	if old.say(wire.Data, 3); r.replica().View().Readable() != 0 {
		t.Fatal("readers may see a tail that was never committed")
	}
	r.openEpoch(third)
	r.startSpan(1)
	if v := r.replica().View(); r.replica().log.End() != 1 || v.Held != 1 || v.Commit != 1 {
		t.Errorf("after a span from 1 on, the log ends at %d, with %d held and %d committed",
			r.replica().log.End(), v.Held, v.Commit)
	}
}

func (r *rig) firstSegment() string {
	return filepath.Join(r.config.DataDir, "recordings", "1", "00000000000000000000.seg")
}

func TestWhatMakesAMemberSuspectAtStartUp(t *testing.T) {
	// Without its index file, only the ledger knows how long the segment was.
	shorten := func(r *rig) {
		must(r.t, os.RemoveAll(filepath.Join(filepath.Dir(r.firstSegment()), "00000000000000000000.idx")))
		must(r.t, os.Truncate(r.firstSegment(), int64(len(oneMessage(anonymous, 0)))))
	}
	dropMark := func(r *rig) { must(r.t, os.RemoveAll(r.config.RunDir)) }
	for name, c := range map[string]struct {
		clean, rebuilt, suspect bool
		meanwhile               func(*rig)
	}{
		"a kill":                    {},
		"an orderly stop":           {clean: true},
		"short of the mark":         {meanwhile: shorten, suspect: true},
		"short of the clean record": {clean: true, meanwhile: shorten, suspect: true},
		"no mark":                   {meanwhile: dropMark, suspect: true},
		"a rebuilt catalog":         {clean: true, rebuilt: true, suspect: true},
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := followerAt(t, 3)
			if r.halt(c.clean); c.meanwhile != nil {
				c.meanwhile(r)
			}
			r.start(c.rebuilt)
			// The old evidence is gone by now, so a crash would leave only this.
			onDisk, err := ledger.Open(r.config.FS, r.config.DataDir, r.config.RunDir, self)
			must(t, err)
			if r.suspect() != c.suspect || onDisk.Suspected(orders) != c.suspect {
				t.Errorf("suspect: %v, and on disk: %v", r.suspect(), onDisk.Suspected(orders))
			}
		})
	}
}

func TestDamageFoundLaterMakesAMemberSuspect(t *testing.T) {
	r, _ := followerAt(t, 3)
	data, err := os.ReadFile(r.firstSegment())
	must(t, err)
	data[batch.HeaderSize+1] ^= 1
	must(t, os.WriteFile(r.firstSegment(), data, 0o600))
	reader := r.replica().log.NewReader(catalog.Cursor{})
	defer reader.Close()
	if _, err := reader.Next(3); !errors.Is(err, fault.Damaged) || !r.suspect() || !r.ledger.Suspected(orders) {
		t.Errorf("the read got %v; suspect: %v", err, r.suspect())
	}
}

func TestASuspectIsTrustedOnlyAtTheEndThatItsNewestLeaderNames(t *testing.T) {
	r, _ := followerAt(t, 0)
	r.halt(true)
	r.start(true)
	old := r.follow()
	old.say(wire.Attached, 3)
	if old.send(0, 2, 2); !r.suspect() {
		t.Fatal("it is trusted at the commit position, short of what the leader had sent")
	}
	r.openEpoch(third)
	must(t, r.replica().lockAndAbsorb([]batch.Batch{old.batchAt(2)}))
	if old.say(wire.Attached, 3); !r.suspect() {
		t.Fatal("it is trusted on the word of a fenced leader")
	}
	r.startSpan(3)
	if r.follow().say(wire.Attached, 3); r.suspect() {
		t.Error("it is not trusted, though it holds all that the new leader has")
	}
}

func TestALeaderTellsAnAttachingFollowerAllThatItHasAppended(t *testing.T) {
	r := newRig(t, self)
	must(t, r.connect(wire.PublishOpen{Producer: anonymous}).send(0))
	p := newPipe(t)
	l := &link{
		plane: r.Plane, member: other, conn: p.plane,
		followers: map[catalog.RecordingID]*follower{}, feedBell: wait.NewBell(),
	}
	must(t, l.attach(t.Context(), wire.Link{Recording: orders, Span: r.span()}))
	kind, payload, err := p.remote.Read()
	must(t, err)
	if frame, _, _ := wire.ParseLink(payload); kind != wire.Attached || frame.Position != 1 {
		t.Errorf("with one message uncommitted, it sent frame type %d with position %d", kind, frame.Position)
	}
}
