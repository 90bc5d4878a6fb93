package consensus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// patient rules out elections by timer, so that a test sees only those that it asks for.
func patient(c *Config) { c.Timeout = time.Hour }

func TestElectionAndRestart(t *testing.T) {
	r := newRig(t, 3, nil)
	r.commit(3)
	r.converge()
	first := r.leader()
	follower := r.others(first)[0]
	state, leader := follower.State(), raftstate.Server{ID: first.ID, Address: first.Address, Voter: true}
	if state.Leading || state.Leader != leader ||
		state.Term != first.State().Term || state.LastTerm != state.Term || state.LastIndex < 5 {
		t.Fatalf("a follower's state is %+v", state)
	}
	_, err := follower.Propose(t.Context(), []byte("x"))
	wantError(t, err, fault.Unavailable)
	_, err = first.Propose(t.Context(), []byte("refuse"))
	wantError(t, err, errRefused)

	changed := follower.Changed()
	r.stop(first)
	<-changed
	r.awaitElection()
	r.commit(2)
	for _, m := range r.members {
		r.stop(m)
	}
	for _, m := range r.members {
		r.start(m)
	}
	r.awaitElection()
	r.commit(1)
	r.converge()
}

func TestALoneVoterNeedsNoTimer(t *testing.T) {
	r := newRig(t, 1, patient)
	r.commit(1)
	r.stop(r.members[0])
	r.start(r.members[0])
	r.commit(1)
	r.converge()
}

func TestCampaign(t *testing.T) {
	r := newRig(t, 3, patient)
	a, b, c := r.members[0], r.members[1], r.members[2]
	must(t, b.Campaign())
	r.commit(1)
	wantError(t, b.Campaign(), fault.Conflict)
	r.settle()
	must(t, a.Campaign())
	eventually(t, "the second candidate leads", func() bool {
		return c.State().Leader.ID == a.ID && !b.State().Leading
	})
	r.commit(1)
	r.settle()

	// The one voter left is behind a pooled connection to its former process.
	r.stop(c)
	r.stop(a)
	r.start(c)
	must(t, b.Campaign())
	r.commit(1)
	r.converge()
}

func TestAReturningFollowerInstallsASnapshot(t *testing.T) {
	r := newRig(t, 3, snapshotEvery(8))
	r.commit(1)
	absent := r.others(r.leader())[0]
	r.stop(absent)
	r.commit(20)
	// A snapshot of the whole log. An older one could be overtaken by the next, which would be sent as well.
	r.settle()
	_ = r.leader().raft.Load().Snapshot().Error() // the background may have got there first
	r.compactPast(10, r.others(absent)...)
	r.start(absent)
	r.converge()
	if _, restores := absent.journal.read(); restores != 1 {
		t.Fatalf("%d snapshots were installed", restores)
	}
	r.stop(absent)
	r.start(absent)
	r.commit(1)
	r.converge()
}

func TestACutOffLeaderConverges(t *testing.T) {
	tails := map[string]int{"short tail": -20, "tail level with the snapshot": 0, "long tail": 30}
	for name, pastSnapshot := range tails {
		t.Run(name, func(t *testing.T) {
			const snapshot = 40
			r := newRig(t, 3, func(c *Config) { patient(c); c.SnapshotEvery = 8 })
			old, successor := r.members[0], r.members[1]
			must(t, old.Campaign())
			must(t, r.leader().Barrier(t.Context()))
			r.settle()

			r.isolate(old.ID)
			var pending sync.WaitGroup
			for range snapshot + pastSnapshot - 3 {
				pending.Go(func() {
					if _, err := old.Propose(t.Context(), []byte("lost")); !errors.Is(err, fault.OutcomeUnknown) {
						t.Errorf("a pending proposal got %v", err)
					}
				})
			}
			eventually(t, "the tail is stored", func() bool {
				return old.State().LastIndex == catalog.Index(snapshot+pastSnapshot)
			})

			must(t, successor.Campaign())
			r.commit(1)
			r.settle()
			for successor.State().LastIndex < snapshot {
				must(t, successor.Barrier(t.Context()))
			}
			_ = successor.raft.Load().Snapshot().Error() // the background may have got there first
			r.compactPast(snapshot-8, successor)

			// A new term, so that no append from before the compaction is still being retried.
			r.stop(successor)
			r.start(successor)
			must(t, successor.Campaign())
			r.commit(1)
			r.isolate("")
			pending.Wait()
			r.commit(1)
			r.converge()
			if _, restores := old.journal.read(); restores != 1 {
				t.Fatalf("%d snapshots were installed", restores)
			}
			r.stop(old)
			r.start(old)
			r.commit(1)
			r.converge()
		})
	}
}

func TestMembership(t *testing.T) {
	r := newRig(t, 1, snapshotEvery(4))
	ctx, first := t.Context(), r.leader()
	r.commit(8)
	r.compactPast(1, first)
	wantError(t, first.Remove(ctx, first.ID), fault.Conflict)

	joiner := r.add()
	must(t, Create(vfs.OS(), joiner.dir, nil))
	r.start(joiner)
	wantServers := func(want ...raftstate.Server) {
		t.Helper()
		for changed := joiner.Changed(); !slices.Equal(joiner.Servers(), want); changed = joiner.Changed() {
			select {
			case <-changed:
			case <-time.After(20 * time.Second):
				t.Fatalf("got %v, want %v", joiner.Servers(), want)
			}
		}
	}
	voter := func(m *member) raftstate.Server { return raftstate.Server{ID: m.ID, Address: m.Address, Voter: true} }
	wantError(t, first.Promote(ctx, joiner.Server), fault.NotFound)
	must(t, first.AddLearner(ctx, joiner.Server))
	wantServers(voter(first), joiner.Server)
	wantError(t, joiner.Campaign(), fault.Conflict)
	wantError(t, first.Transfer(ctx, joiner.Server), fault.Conflict)

	r.stop(joiner)
	r.commit(1)
	r.listen(joiner)
	r.start(joiner)
	must(t, first.AddLearner(ctx, joiner.Server))
	r.converge()

	must(t, first.Promote(ctx, joiner.Server))
	must(t, first.AddLearner(ctx, joiner.Server))
	wantServers(voter(first), voter(joiner))
	must(t, first.Transfer(ctx, joiner.Server))
	must(t, joiner.Demote(ctx, first.ID))
	wantServers(first.Server, voter(joiner))
	must(t, joiner.Remove(ctx, first.ID))
	wantServers(voter(joiner))
	r.stop(first)
	r.commit(1)
	r.converge()
}

func TestADeadMemberCostsTheLeaderLittle(t *testing.T) {
	var log bytes.Buffer
	output := zerolog.New(zerolog.SyncWriter(&log))
	r := newRig(t, 3, func(c *Config) { c.Log = output })
	leader := r.leader()
	dead := r.others(leader)[0]
	r.stop(dead)
	for range 2 {
		wantError(t, leader.Transfer(t.Context(), dead.Server), fault.Unavailable)
	}
	r.commit(1)
	for _, m := range r.members {
		r.stop(m)
	}
	for _, line := range []string{`"level":"warn","peer":"` + dead.ID.Name(), "raft: failed to heartbeat"} {
		if count := strings.Count(log.String(), line); count != 1 {
			t.Errorf("%d lines have %q in:\n%s", count, line, &log)
		}
	}
}

func TestAFrozenPeerHoldsUpNothing(t *testing.T) {
	frozen, err := net.Listen("tcp", "127.0.0.1:0") // never accepts
	must(t, err)
	defer func() { _ = frozen.Close() }()
	r := newRig(t, 2, patient)
	a, b := r.members[0], r.members[1]
	must(t, a.Campaign())
	third := raftstate.Server{ID: "frozen.ab", Address: frozen.Addr().String()}
	must(t, r.leader().AddLearner(t.Context(), third))
	must(t, a.Promote(t.Context(), third))
	r.stop(a)
	r.start(a)
	must(t, a.Campaign())
	r.commit(1)

	r.stop(b)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = a.Propose(ctx, []byte("no majority"))
	wantError(t, err, fault.OutcomeUnknown)
	r.stop(a) // its calls to the frozen peer would time out after hours
}

func TestCloseAnswersEveryProposal(t *testing.T) {
	r := newRig(t, 1, nil)
	node := r.leader().Node
	var proposers sync.WaitGroup
	for i := range 50 {
		proposers.Go(func() {
			var err error
			for err == nil {
				_, err = node.Propose(context.Background(), fmt.Append(nil, i))
			}
			if !errors.Is(err, fault.OutcomeUnknown) && !errors.Is(err, fault.Unavailable) {
				t.Errorf("got %v", err)
			}
		})
	}
	eventually(t, "proposals flow", func() bool { return node.State().LastIndex > 200 })
	must(t, node.Close())
	proposers.Wait()
}

func TestAFailedStoreStopsTheNode(t *testing.T) {
	r := newRig(t, 3, patient)
	leader, follower := r.members[0], r.members[1]
	must(t, follower.store.bolt.Close())
	must(t, leader.Campaign()) // the follower cannot write the new term
	wantError(t, <-follower.fatal, fault.OutcomeUnknown)

	r.commit(1)
	must(t, leader.store.bolt.Close())
	_, err := leader.Propose(t.Context(), []byte("x"))
	wantError(t, err, fault.OutcomeUnknown)
	if <-leader.fatal == nil || leader.State().Leading {
		t.Fatal("the leader carries on")
	}
}

func TestAHungWriteShowsAndBlocksNoReader(t *testing.T) {
	node := newRig(t, 1, nil).leader()
	must(t, node.Barrier(t.Context()))
	release := make(chan struct{})
	go func() { _ = node.store.write(func() error { <-release; return nil }) }()
	eventually(t, "the stall shows", func() bool { return node.Stalled() > 20*time.Millisecond })
	if !node.State().Leading || len(node.Servers()) != 1 {
		t.Error("the state is wrong")
	}
	close(release)
	eventually(t, "the stall is over", func() bool { return node.Stalled() == 0 })
}

func TestReseed(t *testing.T) {
	r := newRig(t, 0, nil)
	survivor := r.add()
	r.want = []string{"saved"}
	snapshot, err := (&journal{Index: 700, Commands: r.want}).Snapshot()
	must(t, err)
	must(t, Reseed(vfs.OS(), survivor.dir, survivor.Server, 700, snapshot))
	wantError(t, Reseed(vfs.OS(), survivor.dir, survivor.Server, 700, snapshot), fault.Conflict)
	wantError(t, Create(vfs.OS(), survivor.dir, nil), fault.Conflict)
	r.start(survivor)
	r.commit(1)

	joiner := r.add()
	must(t, Create(vfs.OS(), joiner.dir, nil))
	r.start(joiner)
	must(t, survivor.AddLearner(t.Context(), joiner.Server))
	r.converge()
}
