package sim

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
)

// preferring is a cluster with one recording, whose preferred member does not lead yet.
type preferring struct {
	*world
	operator  *client.Client
	first     *node // the leader
	preferred *node
}

func withPreference(t *testing.T, test func(preferring)) {
	synctest.Test(t, func(t *testing.T) {
		p := preferring{world: newWorld(t, 1, 3)}
		p.startAll()
		p.operator = p.client(patience)
		_, err := p.operator.Start(t.Context(), "orders", 1, client.StartOptions{})
		p.must(err)
		_, err = p.operator.TransferLeader(t.Context(), "n1")
		p.must(err)
		p.first, p.preferred = p.awaitHealthy(p.operator), p.nodes[2]
		_, err = p.operator.PreferLeader(t.Context(), p.preferred.name)
		p.must(err)
		test(p)
	})
}

// awaitReturn says how much simulated time passes until the preferred member leads.
func (p preferring) awaitReturn() time.Duration {
	p.t.Helper()
	began := time.Now()
	for p.awaitHealthy(p.operator) != p.preferred {
		if time.Since(began) > 2*patience {
			p.t.Fatalf("%s does not come to lead", p.preferred.name)
		}
		time.Sleep(lookEvery)
	}
	return time.Since(began)
}

func (p preferring) expectReturnAfter(wait time.Duration) {
	p.t.Helper()
	if took := p.awaitReturn(); took < wait || took > wait+5*time.Second {
		p.t.Errorf("leadership returned after %v of simulated time, want just over %v", took, wait)
	}
}

func TestLeadershipReturnsLaterEachTimeThatItIsLost(t *testing.T) {
	withPreference(t, func(p preferring) {
		p.expectReturnAfter(10 * time.Second)
		for _, wait := range []time.Duration{10 * time.Second, 30 * time.Second} {
			kill(p.preferred)
			time.Sleep(time.Second)
			p.preferred.start()
			p.expectReturnAfter(wait)
		}
	})
}

func TestABreakStartsThePreferredMembersWaitAgain(t *testing.T) {
	withPreference(t, func(p preferring) {
		time.Sleep(8 * time.Second)
		kill(p.preferred)
		time.Sleep(time.Second)
		p.preferred.start()
		p.expectReturnAfter(10 * time.Second)
	})
}

func TestLeadershipDoesNotReturnToAMemberThatWouldLoseAFollower(t *testing.T) {
	withPreference(t, func(p preferring) {
		one, other := touching(p.preferred), touching(p.nodes[1])
		mend := p.network.Hold(func(f memnet.Flow) bool { return one(f) && other(f) })
		time.Sleep(30 * time.Second)
		if p.preferred.leads() {
			t.Error("leadership has left the only member that reaches both of the others")
		}
		mend()
		p.awaitReturn()
	})
}

func TestLeadershipReturnsWhileAThirdMemberIsDown(t *testing.T) {
	withPreference(t, func(p preferring) {
		kill(p.nodes[1])
		time.Sleep(20 * time.Second)
		if !p.preferred.leads() {
			t.Error("leadership has not returned")
		}
	})
}

func TestABusyCatalogIsNoBreak(t *testing.T) {
	withPreference(t, func(p preferring) {
		for number := 0; !p.preferred.leads(); number++ {
			if number == 150 {
				t.Fatal("leadership has not returned")
			}
			_, err := p.operator.Start(p.t.Context(), fmt.Sprint("channel", number), 1, client.StartOptions{})
			p.must(err)
			time.Sleep(lookEvery)
		}
	})
}

func TestAnOrderlyStopHandsOverToThePreferredMember(t *testing.T) {
	for _, name := range []string{"n2", "n3"} {
		withPreference(t, func(p preferring) {
			_, err := p.operator.PreferLeader(p.t.Context(), name)
			p.must(err)
			p.first.process.stop()
			p.first.awaitExit()
			status, err := p.operator.Status(p.t.Context())
			if err != nil || status.Leader != name || status.PreferredLeader != (client.Preference{Name: name}) {
				t.Errorf("%s is preferred, and the status is %+v, %v", name, status, err)
			}
		})
	}
}

func TestAPreferenceOutlivesRestartsAndAWipedDiskButNotItsMember(t *testing.T) {
	withPreference(t, func(p preferring) {
		ctx := p.t.Context()
		kill(p.nodes...)
		p.preferred.disk.Restore(dataDir, &crashfs.Backup{})
		p.startAll()
		p.awaitReturn()

		p.must(p.operator.RemoveMember(ctx, p.preferred.name))
		if left, err := p.operator.PreferredLeader(ctx); err != nil || left.Name != "" {
			t.Errorf("after the removal, the preference is %+v, %v", left, err)
		}
	})
}

func TestAClearedPreferenceMovesNothing(t *testing.T) {
	withPreference(t, func(p preferring) {
		time.Sleep(5 * time.Second)
		p.must(p.operator.ClearPreferredLeader(p.t.Context()))
		time.Sleep(15 * time.Second)
		if leader := p.awaitHealthy(p.operator); leader != p.first {
			t.Errorf("%s leads", leader.name)
		}
	})
}

func TestAPreferenceNeedsFormatTwo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1, 3)
		w.nodes[0].config.MaxFormat = catalog.Format1
		w.startAll()
		_, err := w.client(patience).PreferLeader(t.Context(), "n2")
		if !errors.Is(err, client.ErrConflict) || !strings.Contains(err.Error(), "needs cluster format 2") {
			t.Errorf("got %v", err)
		}
	})
}
