package plane

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

func TestALeaderLimitsAReplayOnlyForTheSakeOfProducers(t *testing.T) {
	r := newRig(t, self)
	r.startSpan(0)
	join := func(member catalog.MemberID) fakeFollower {
		f := r.attachFollower(member)
		_, err := r.addLink(f.follower.link, r.Reconciled().Epoch.Number)
		must(t, err)
		t.Cleanup(f.follower.link.stopAnswering)
		return f
	}
	sound, replaying := join(other), join(third)
	// limitFor returns the answer to a heartbeat that comes when a decision is due.
	var stamp time.Duration
	limitFor := func(f fakeFollower, flags wire.LinkFlags) int64 {
		stamp++
		r.copyJudge.decidedAt = r.pulse.now() - rules.Beat
		must(t, f.follower.link.answerBeat(wire.Beat{Stamp: stamp, Flags: flags}))
		for {
			kind, payload, err := f.remote.Read()
			must(t, err)
			if answer, err := wire.ParseAnswer(payload); kind == wire.Heartbeat && answer.Stamp == stamp {
				must(t, err)
				return answer.CopyRate
			}
		}
	}

	if limit := limitFor(replaying, wire.Copying); limit != 0 {
		t.Fatalf("with no producer, the limit is %d", limit)
	}
	must(t, r.connect(wire.PublishOpen{Producer: anonymous}).send(0))
	sound.say(wire.Held, 1, 0)
	if limit := limitFor(replaying, wire.Copying); limit <= rules.LeastCopyRate || limit > 2*rules.LeastCopyRate {
		t.Fatalf("beside a producer, the limit is %d", limit)
	}
	if limit := limitFor(sound, wire.Copying); limit != 0 {
		t.Fatalf("with every follower replaying, the limit is %d", limit)
	}
}

func TestAReplayKeepsToTheRate(t *testing.T) {
	const least, size = rules.LeastCopyRate, rules.LeastCopyRate / 2
	for _, test := range []struct {
		name         string
		own, leaders int64
		heardAgo     time.Duration
		want         time.Duration
	}{
		{name: "no limit"},
		{name: "the leader's", leaders: 2 * least, want: 250 * time.Millisecond},
		{name: "never below the least", leaders: 1, want: 500 * time.Millisecond},
		{name: "a limit that has lapsed", leaders: least, heardAgo: copyRateLease},
		{name: "a lower one of the operator", own: least / 4, leaders: least, want: 2 * time.Second},
		{name: "a higher one of the operator", own: 5 * least, leaders: least, want: 100 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			pace := newCopyPace(test.own)
			pace.hear(test.leaders, 1)
			began := time.Now()
			must(t, pace.pay(t.Context(), size, 1+test.heardAgo))
			if took := time.Since(began); took > test.want+time.Millisecond || took < test.want*95/100 {
				t.Errorf("%s: took %s of simulated time, want %s", test.name, took, test.want)
			}
		})
	}
}
