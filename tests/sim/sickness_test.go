package sim

import (
	"cmp"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
)

// smallSeed gives a round three members.
const smallSeed = 1

func TestSicknessOfOneMemberHoldsNobodyUp(t *testing.T) {
	for _, tried := range trialsOf(kinds) {
		tried.lasts = 3 * time.Second
		t.Run(tried.String(), func(t *testing.T) {
			r := newRound(cmp.Or(*seedFlag, smallSeed))
			r.full = tried.kind.name == "store-hung"
			r.play(t, func() { r.try(tried) })
			t.Logf("the longest pause was %v", r.tally.Pauses[tried.String()].Round(ms))
		})
	}
}

// A slow link has no trial on a leader, so an earlier preference must not make one of it.
func TestATrialOnAFollowerOutlivesAnEarlierPreference(t *testing.T) {
	r := newRound(cmp.Or(*seedFlag, smallSeed))
	r.play(t, func() {
		leader, followers := r.roles()
		_, err := r.operator.PreferLeader(r.calls, followers[0].name)
		r.world.must(err)
		r.pass(9 * time.Second) // of the ten that the leader waits
		r.outliveEarlierFaults()
		_, err = r.operator.PreferLeader(r.calls, followers[0].name)
		r.world.must(err)
		r.pass(3 * time.Second)
		if now, _ := r.roles(); now != leader {
			t.Errorf("leadership has moved from %s to %s", leader.name, now.name)
		}
	})
}

// One follower knows no leader, and so has nobody to complain of. The other still gets heartbeats, and so
// refuses it a vote.
func TestSickLeaderThatOneFollowerCannotHearIsReplaced(t *testing.T) {
	r := newRound(cmp.Or(*seedFlag, smallSeed))
	r.play(t, func() {
		leader, followers := r.roles()
		a, b := touching(leader.node), touching(followers[0].node)
		mend := r.world.network.Hold(func(f memnet.Flow) bool { return a(f) && b(f) })
		r.pass(time.Second)
		r.inject(&injection{kind: kindNamed("hung-disk"), random: r.fork(), among: []*seat{leader}}).until = check.Never
		r.demandProgress()
		mend()
		r.heal()
	})
}

func TestEquallySlowDisksKeepTheirLeader(t *testing.T) {
	stalling := func(int) func() time.Duration { return stallingFrom(time.Now(), 3*time.Second, 50*ms) }
	for name, disk := range map[string]func(member int) func() time.Duration{
		"syncs of 100 ms": func(int) func() time.Duration { return always(100 * ms) },
		"syncs of 700 ms": func(int) func() time.Duration { return always(700 * ms) },
		"stalls in step":  stalling,
		"stalls out of step": func(member int) func() time.Duration {
			return stallingFrom(time.Now().Add(-time.Duration(member)*time.Second), 3*time.Second, 50*ms)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRound(cmp.Or(*seedFlag, smallSeed))
			r.play(t, func() {
				_, stopPulses := r.startPulses()
				before := r.status
				r.passWithSlowSyncs(20*time.Second, disk)
				stopPulses()
				r.heal()
				r.demandSameEpoch(before)
			})
		})
	}
}

// As the disks recover, a follower's trial write is quick, and the leader has yet to break its silence.
func TestDisksThatRecoverTogetherKeepTheirLeader(t *testing.T) {
	const spells = 8 // so that one covers the write of the lineage, which comes each minute
	r := newRound(cmp.Or(*seedFlag, smallSeed))
	r.play(t, func() {
		_, stopPulses := r.startPulses()
		before := r.status
		for range spells {
			r.passWithSlowSyncs(8*time.Second, func(int) func() time.Duration { return always(700 * ms) })
			r.pass(time.Second)
		}
		stopPulses()
		r.heal()
		r.demandSameEpoch(before)
	})
}

// passWithSlowSyncs slows every member's syncs for a time, after which they all recover at once.
func (r *round) passWithSlowSyncs(length time.Duration, disk func(member int) func() time.Duration) {
	var undos []func()
	for i, s := range r.seats {
		undos = append(undos, s.slowDown(true, disk(i)))
	}
	r.pass(length)
	for _, undo := range undos {
		undo()
	}
}

func (r *round) demandSameEpoch(before client.Status) {
	if r.status.Epoch != before.Epoch {
		r.t.Errorf("%s led in epoch %d, and now %s leads in epoch %d", before.Leader, before.Epoch, r.status.Leader, r.status.Epoch)
	}
}
