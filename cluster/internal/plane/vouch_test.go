package plane

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// fakeFollower is a member on the live stream of a plane that leads.
type fakeFollower struct {
	pipe
	follower *follower
}

func (r *rig) attachFollower(member catalog.MemberID) fakeFollower {
	f := fakeFollower{pipe: newPipe(r.t)}
	l := &link{
		plane: r.Plane, member: member, conn: f.plane, feedBell: wait.NewBell(),
		followers: map[catalog.RecordingID]*follower{},
	}
	must(r.t, l.attach(r.t.Context(), wire.Link{Recording: orders, Span: r.span()}))
	f.follower = l.findFollower(orders)
	if f.count(wire.Attached) != 1 {
		r.t.Fatalf("%s was not let in", member)
	}
	return f
}

func (f fakeFollower) say(t transport.FrameType, position batch.Position, flags wire.LinkFlags) {
	frame := f.follower.frame(position)
	frame.Flags = flags
	f.follower.hear(t, frame)
}

// dataFrame is what a Data frame said.
type dataFrame struct {
	positions []batch.Position
	vouched   bool
}

// nextData waits for a frame.
func (f fakeFollower) nextData() (got dataFrame) {
	t, payload, err := f.remote.Read()
	must(f.t, err)
	frame, data, err := wire.ParseLink(payload)
	if t != wire.Data || err != nil {
		f.t.Fatalf("got a frame of type %d: %v", t, err)
	}
	got.vouched = frame.Flags&wire.Vouched != 0
	for len(data) > 0 {
		var b batch.Batch
		b, data, err = batch.Next(data)
		must(f.t, err)
		got.positions = append(got.positions, b.Header().First)
	}
	return got
}

// vouchFor sends the message at a position, with the leader's word that it holds it.
func (l *fakeLeader) vouchFor(position batch.Position) {
	fields := wire.Link{Recording: orders, Span: l.span, Flags: wire.Vouched}.Fields()
	must(l.t, l.remote.Post(wire.Data, fields[:], l.batchAt(position)))
	must(l.t, l.upstream.receive())
	l.upstream.flush()
}

func TestAFollowerShowsWhatItHoldsOnceTheLeaderVouchesForIt(t *testing.T) {
	r, leader := followerAt(t, 2)
	if readable := r.replica().View().Readable(); readable != 0 {
		t.Fatalf("readers may go up to %d, which the leader may not hold", readable)
	}
	leader.vouchFor(2)
	leader.send(3, 4, 0)
	if readable := r.replica().View().Readable(); readable != 3 {
		t.Errorf("readers may go up to %d, and the leader has vouched up to 3", readable)
	}
}

func TestVouchingCommitsNothingThatTheFollowerDoesNotAcknowledge(t *testing.T) {
	t.Run("after a gap", func(t *testing.T) {
		r, leader := followerAt(t, 2)
		leader.vouchFor(3)
		must(t, r.replica().lockAndAbsorb([]batch.Batch{leader.batchAt(2), leader.batchAt(3)}))
		if commit := r.replica().View().Commit; commit > 2 {
			t.Errorf("committed up to %d, and acknowledged up to 2", commit)
		}
	})
	t.Run("behind the fence", func(t *testing.T) {
		r, leader := followerAt(t, 2)
		r.openEpoch(third)
		leader.vouchFor(2)
		if commit := r.replica().View().Commit; commit != 0 {
			t.Errorf("committed up to %d", commit)
		}
	})
	t.Run("before it is let in", func(t *testing.T) {
		r := newRig(t, other)
		r.follow().vouchFor(0)
		if commit := r.replica().View().Commit; commit != 0 {
			t.Errorf("committed up to %d", commit)
		}
	})
}

// vouchedOne returns a leader that has vouched to one follower for a message, and has heard nothing since.
func vouchedOne(t *testing.T) (r *rig, watched fakeFollower) {
	r = newRig(t, self)
	watched, unwatched := r.attachFollower(other), r.attachFollower(third)
	watched.say(wire.Held, 0, wire.Watched)
	must(t, r.connect(wire.PublishOpen{Producer: anonymous}).send(0))
	if got := watched.nextData(); !got.vouched || !slices.Equal(got.positions, []batch.Position{0}) {
		t.Fatalf("the follower with a reader got %+v", got)
	}
	if unwatched.nextData().vouched {
		t.Fatal("the leader vouched to a follower that it does not keep track of")
	}
	return r, watched
}

// knowsItsEnd reports whether a leader could say at once where the recording ends.
func (r *rig) knowsItsEnd() bool {
	ended, end := context.WithCancel(r.t.Context())
	end()
	err := r.AwaitVouched(ended, []catalog.RecordingID{orders})
	if err != nil && !errors.Is(err, fault.Unavailable) {
		r.t.Fatal(err)
	}
	return err == nil
}

func TestALeaderNamesNoEndThatAReaderMayHavePassed(t *testing.T) {
	answers := map[string]func(fakeFollower){
		"acknowledged": func(f fakeFollower) { f.say(wire.Held, 1, wire.Watched|wire.Committed) },
		"refused":      func(f fakeFollower) { f.say(wire.Detached, 0, 0) },
	}
	for name, answer := range answers {
		t.Run(name, func(t *testing.T) {
			r, watched := vouchedOne(t)
			if r.knowsItsEnd() {
				t.Fatal("the leader would name position 0 as the end")
			}
			answer(watched)
			if !r.knowsItsEnd() {
				t.Error("the leader is still in doubt")
			}
			if frames := watched.count(wire.Data); frames != 0 {
				t.Errorf("the follower was sent %d frames with what it knows already", frames)
			}
		})
	}
}

func TestALeaderWhoseSpanHasEndedNamesNoEndUntilTheNextBegins(t *testing.T) {
	endings := map[string]func(*rig){
		"it resigns":   func(r *rig) { r.Resign() },
		"it is fenced": func(r *rig) { r.openEpoch(self) },
	}
	for name, ending := range endings {
		t.Run(name, func(t *testing.T) {
			r, _ := vouchedOne(t)
			ending(r)
			if r.knowsItsEnd() {
				t.Fatal("the member would name position 0 as the end, and a reader may have passed that")
			}
			r.openEpoch(self)
			r.startSpan(1)
			if v := r.replica().View(); !r.knowsItsEnd() || v.Vouched != 0 {
				t.Errorf("the next span has begun, and position %d is still in doubt", v.Vouched)
			}
		})
	}
}

func TestALeaderDoesNotVouchWhileAVoterIsAway(t *testing.T) {
	r := newRig(t, self)
	watched := r.attachFollower(other)
	watched.say(wire.Held, 0, wire.Watched)
	must(t, r.connect(wire.PublishOpen{Producer: anonymous}).send(0))
	if watched.nextData().vouched || !r.knowsItsEnd() {
		t.Error("the leader vouched")
	}
	watched.say(wire.Held, 1, wire.Watched)
	if frames := watched.count(wire.Data); frames != 1 {
		t.Errorf("the commit position was sent %d times", frames)
	}
}

// withSpare returns a leader whose first message was acknowledged by one follower, and then by the other. The
// recording counts as busy however slowly the test runs.
func withSpare(t *testing.T) (r *rig, producer fakeProducer, needed, spare fakeFollower) {
	r = newRig(t, self)
	needed, spare = r.attachFollower(other), r.attachFollower(third)
	producer = r.connect(wire.PublishOpen{Producer: anonymous})
	must(t, producer.send(0))
	for _, f := range []fakeFollower{needed, spare} {
		f.nextData()
		f.say(wire.Held, 1, 0)
	}
	spare.follower.kept.sentAt = time.Now().Add(time.Hour)
	return r, producer, needed, spare
}

func TestASpareFollowerGetsBatchesTogetherAndInOrder(t *testing.T) {
	occasions := map[string]func(*rig, fakeFollower){
		"a reader waits": func(_ *rig, spare fakeFollower) { spare.say(wire.Held, 1, wire.Watched) },
		"the span is sealed": func(r *rig, _ fakeFollower) {
			_, _, err := r.replica().Seal()
			must(r.t, err)
		},
		"the feeder takes over": func(r *rig, spare fakeFollower) {
			r.replica().mu.Lock()
			defer r.replica().mu.Unlock()
			spare.follower.fallBehind()
		},
		"the time is up": func(_ *rig, spare fakeFollower) { spare.follower.kept.timer.Reset(0) },
	}
	for name, occasion := range occasions {
		t.Run(name, func(t *testing.T) {
			r, producer, needed, spare := withSpare(t)
			for sequence := range batch.Sequence(3) {
				must(t, producer.send(1+sequence))
			}
			if toNeeded, toSpare := needed.count(wire.Data), spare.count(wire.Data); toNeeded != 3 || toSpare != 0 {
				t.Fatalf("the needed follower got %d frames, and the spare one %d", toNeeded, toSpare)
			}
			occasion(r, spare)
			if got := spare.nextData().positions; !slices.Equal(got, []batch.Position{1, 2, 3}) {
				t.Errorf("the spare follower got the positions %v", got)
			}
		})
	}
}

func TestASpareFollowerStandsInForOneThatStalls(t *testing.T) {
	r, producer, _, spare := withSpare(t)
	spare.follower.kept.sentAt = time.Now()
	must(t, producer.send(1))
	spare.nextData()
	spare.say(wire.Held, 2, 0)
	if commit := r.replica().View().Commit; commit != 2 {
		t.Fatalf("committed up to %d", commit)
	}

	r.replica().mu.Lock()
	spare.follower.kept.sentAt = time.Now().Add(time.Hour)
	r.replica().mu.Unlock()
	must(t, producer.send(2))
	if spare.count(wire.Data) != 1 {
		t.Error("a follower that the last commit needed is still kept waiting")
	}
}
