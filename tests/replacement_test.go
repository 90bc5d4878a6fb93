package tests

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// Each step that reads the leader's counter is done again if leadership moved during it.
func TestADeadMemberIsReplacedWithoutBurdeningTheLeader(t *testing.T) {
	t.Parallel()
	size, segmentSize := 12<<20, int64(1<<20)
	if harness.Long() {
		size, segmentSize = 2e9, 0
	}
	const shortSize = 2 << 20
	c := harness.New(t, harness.Options{Flags: []string{"--election-timeout", "750ms"}})
	id := c.Record("orders", client.StartOptions{SegmentSize: segmentSize})
	history := c.Producer(id, harness.Load{Size: historyMessage}).Send(size / historyMessage)
	short, stopped := recordHistory(c, "quotes", shortSize), stoppedHistory(t, c, "yesterday", shortSize)
	load := c.Producer(id, harness.Load{}).Start()

	spareTheLeader := func(what string, size int, catchUp func(leader *harness.Member)) {
		for range 5 {
			leader := c.Leader()
			term := func() uint64 {
				view, err := leader.View()
				harness.Must(t, err)
				return view.Term
			}
			began, before, start := term(), c.WaitHealthy(), time.Now()
			catchUp(leader)
			waitOnlyVoters(c)
			after := c.WaitHealthy() // in the first healthy status, the others may have answered before the catch-up ended
			sentBy := func(m *harness.Member) int64 { return seatOf(after, m).CatchUpSent - seatOf(before, m).CatchUpSent }
			sent, byFollowers := sentBy(leader), int64(0)
			for _, m := range c.Others(leader) {
				byFollowers += max(sentBy(m), 0) // a restart resets the counter
			}
			if term() != began {
				continue
			}
			t.Logf("%s took %v; of %d bytes of history the leader sent %d, and its followers %d",
				what, time.Since(start).Round(time.Millisecond), size, sent, byFollowers)
			if sent >= int64(size)/20 || sent+byFollowers < int64(size) {
				t.Errorf("in %s the leader sent 5%% of the history or more, or the counters missed some", what)
			}
			return
		}
		t.Fatalf("leadership moved in every try of %s", what)
	}
	// The harness's patience is for each segment, since a busy machine takes minutes over the full size.
	replays := func(m, peer *harness.Member) {
		for i := range peer.Segments(id) {
			harness.WaitFor(t, m.Name+" to get another segment", func() bool { return len(m.Segments(id)) > i })
		}
	}
	var newcomer *harness.Member
	spareTheLeader("the replacement", size+2*shortSize, func(leader *harness.Member) {
		dead := c.Others(leader)[0]
		c.Forget(dead)
		newcomer = c.Join(dead.Name+"b", "--replace", dead.Name)
		if harness.Long() { // the short run looks for a vote that comes too early
			replays(newcomer, leader)
		}
		c.WaitStatus("the newcomer to vote", func(status client.Status) bool { return hasVote(seatOf(status, newcomer)) })
		for _, p := range []*harness.Producer{history, short, stopped} {
			if held := newcomer.Written(p.Recording); held < p.End() {
				t.Fatalf("the newcomer votes with %d of the %d messages of recording %d", held, p.End(), p.Recording)
			}
		}
	})
	spareTheLeader("a recovery", size, func(leader *harness.Member) {
		follower := c.Others(leader, newcomer)[0]
		follower.PowerLoss(harness.DropUnsynced)
		dropSegmentsAfter(t, follower, id, 0)
		follower.Start()
		replays(follower, leader)
	})

	// With another member down, nothing commits without the newcomer.
	other := c.Others(newcomer)[0]
	other.Kill()
	load.WaitMore(50)
	load.Stop()
	other.Start()
	waitOnlyVoters(c)
	c.Intact(history, load)
	c.Intact(short)
	c.Intact(stopped)
	if sealed := c.SameSegments(id); sealed < 10 || c.SameSegments(stopped.Recording) == 0 {
		t.Errorf("only %d sealed segments were compared", sealed)
	}
}

// replacement is one dead member giving way to a newcomer.
type replacement struct {
	c              *harness.Cluster
	dead, newcomer *harness.Member
	history        *harness.Producer
}

// seen reports whether any of the old members has a Raft configuration for which holds is true.
func (r replacement) seen(holds func(votes map[string]bool) bool) bool {
	return slices.ContainsFunc(r.c.Others(r.newcomer), func(m *harness.Member) bool {
		view, err := m.View()
		votes := map[string]bool{}
		for _, seat := range view.Members {
			votes[seat.ID.Name()] = seat.Voter
		}
		return err == nil && holds(votes)
	})
}

func TestAReplacementSurvivesADeathAtEachStage(t *testing.T) {
	t.Parallel()
	// Each condition stays true once it is, so a slow test strikes late rather than never.
	for stage, reached := range map[string]func(replacement) bool{
		"just accepted": func(r replacement) bool {
			return slices.ContainsFunc(r.c.Members, func(m *harness.Member) bool {
				return strings.Contains(m.Log(), r.newcomer.Name+" is replacing "+r.dead.Name)
			})
		},
		"replaying": func(r replacement) bool { return len(r.newcomer.Segments(r.history.Recording)) > 0 },
		"live":      func(r replacement) bool { return r.newcomer.Written(r.history.Recording) >= r.history.End() },
		"the dead member has lost its vote": func(r replacement) bool {
			return r.seen(func(votes map[string]bool) bool { return !votes[r.dead.Name] })
		},
		"the newcomer has got its vote": func(r replacement) bool {
			return r.seen(func(votes map[string]bool) bool { return votes[r.newcomer.Name] })
		},
	} {
		t.Run(stage, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t, harness.Options{Flags: []string{"--catch-up-rate", "2MiB"}})
			history := stoppedHistory(t, c, "yesterday", 768<<10)
			load := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{Rate: 200}).Start()
			for _, victim := range []string{"leader", "source", "newcomer", "disk"} {
				t.Log("the victim is the", victim)
				dead := c.Others(c.Leader())[0]
				c.Forget(dead)
				leader := c.Leader()
				source := c.Others(leader)[0]
				r := replacement{c, dead, c.Add("after-"+victim, "--join", strings.Join(c.Addresses(), ","), "--replace", dead.Name), history}
				r.newcomer.Spawn()
				for deadline := time.Now().Add(harness.Patience); !reached(r); time.Sleep(2 * time.Millisecond) {
					if time.Now().After(deadline) {
						t.Fatal("the stage was never reached")
					}
				}
				killed := map[string]*harness.Member{"leader": leader, "source": source, "newcomer": r.newcomer, "disk": r.newcomer}[victim]
				if killed.Kill(); victim == "disk" {
					killed.Wipe()
				}
				killed.Spawn()
				harness.Eventually(t, "the replacement to complete", func() error {
					// A new disk is a new member, which is refused while the seat of the last one is being settled.
					if victim == "disk" && !killed.Running() && strings.Contains(killed.Process().Stderr(), "change is under way") {
						killed.Spawn()
					}
					status, err := source.Status()
					if err == nil && !seatsAre(status, c.Members) {
						err = errors.New(strings.Join(status.Problems, "; "))
					}
					return err
				})
				load.WaitMore(1)
			}
			load.Stop()
			c.Intact(load)
			c.Intact(history)
		})
	}
}

func TestACatchUpShowsProgressResumesAndLeavesAFrozenSource(t *testing.T) {
	t.Parallel()
	const rate = 256 << 10
	c := harness.New(t, harness.Options{})
	history := stoppedHistory(t, c, "yesterday", 12<<20)
	newcomer := c.Join("n4", "--catch-up-rate", "256KiB")
	replaying := func(what, but string) (seat client.Member) {
		c.WaitStatus(what, func(status client.Status) bool {
			seat = seatOf(status, newcomer)
			return status.Leader != "" && seat.CatchUp != nil && seat.Source != but && len(newcomer.Segments(history.Recording)) > 1
		})
		return seat
	}
	seat := replaying("a replay", "")
	if progress := *seat.CatchUp; seat.Role != client.RoleLearner || seat.State != client.MemberReplaying || *seat.Lag == 0 ||
		progress.Percent <= 0 || progress.Percent >= 100 || progress.BytesPerSecond <= 0 || progress.SecondsLeft <= 0 {
		t.Errorf("status shows %+v with %+v", seat, progress)
	}
	harness.Eventually(t, "status to print the progress", func() error {
		shown := c.Run("", "status")
		for _, want := range []string{"DEGRADED", "learner", "n4 is replaying from n", "%, ", "iB/s, about ", "s left"} {
			if !strings.Contains(shown.Stdout, want) || shown.Code != 1 {
				return errors.New(shown.Stdout)
			}
		}
		return nil
	})

	frozen := c.Member(seat.Source)
	frozen.Freeze()
	if seat = replaying("another source", frozen.Name); seat.CatchUp.BytesPerSecond > 2*rate {
		t.Errorf("it replays %d bytes a second, with a limit of %d", seat.CatchUp.BytesPerSecond, rate)
	}
	frozen.Thaw()

	newcomer.Kill()
	id, kept := newcomer.ID(), pinFiles(t, newcomer.Segments(history.Recording)[:1])
	newcomer.Flags = append(newcomer.Flags, "--catch-up-rate", "0")
	newcomer.Start()
	waitOnlyVoters(c)
	if kept(); newcomer.ID() != id {
		t.Errorf("%s came back as %s", id, newcomer.ID())
	}
	c.Intact(history)
	c.SameSegments(history.Recording)
}

func TestLiveMembersAreReplaced(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	history := stoppedHistory(t, c, "yesterday", 1<<20)
	load := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Start()
	tail := c.Follow(load.Recording, nil)
	leaves := func(old *harness.Member) {
		t.Helper()
		if result := old.Process().Wait(); result.Code != 78 || !strings.Contains(result.Stderr, "removed from its cluster") {
			t.Fatalf("%s exited with code %d", old.Name, result.Code)
		}
		c.Forget(old)
		waitOnlyVoters(c)
		load.WaitMore(10)
	}
	follower := c.Others(c.Leader())[0]
	c.Join("n4", "--replace", follower.Name)
	leaves(follower)

	leader := c.Leader()
	c.Join("n5", "--replace", leader.Name)
	leaves(leader)

	old, heir := c.Members[0], c.Join("n6", "--catch-up-rate", "1MiB")
	c.WaitStatus("n6 to have joined", func(status client.Status) bool { return seatOf(status, heir).State != "" })
	if out := c.MustRun("", "member", "replace", old.Name, "n6"); out != "n6 has replaced "+old.Name+"\n" {
		t.Errorf("member replace printed %q", out)
	}
	leaves(old)

	if back := old.Spawn().Wait(); back.Code != 78 || !strings.Contains(back.Stderr, "was removed from its cluster: "+old.Name) {
		t.Errorf("a replaced member that came back exited with code %d: %s", back.Code, back.Stderr)
	}
	load.Stop()
	tail.Saw(load)
	c.Intact(load)
	c.Intact(history)
}

func TestAWipedDiskRejoinsAsANewMember(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	history := stoppedHistory(t, c, "yesterday", 512<<10)
	load := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Start()
	cluster := c.WaitHealthy().ClusterID
	// n1 founded the cluster, and must not found another.
	for _, pick := range []func() *harness.Member{func() *harness.Member { return c.Member("n1") }, func() *harness.Member { return c.Leader() }} {
		m := pick()
		was := m.ID()
		m.Wipe()
		m.Start()
		if status := waitOnlyVoters(c); m.ID() == was || m.ID().Name() != m.Name || status.ClusterID != cluster {
			t.Fatalf("%s of cluster %s came back as %s of %s", was, cluster, m.ID(), status.ClusterID)
		}
		load.WaitMore(10)
	}
	load.Stop()
	c.Intact(load)
	c.Intact(history)
}

func TestAWipedDiskDoesNotVoteAsTheOldMember(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	holder, wiped, behind := c.Members[0], c.Members[1], c.Members[2]
	behind.Stop()
	history := recordHistory(c, "orders", 64<<10)
	harness.Kill(holder, wiped)
	wiped.Wipe()
	harness.Start(wiped, behind)
	if _, err := c.ClientWithTimeout(1500*time.Millisecond).Start(t.Context(), "other", 1, client.StartOptions{}); err == nil {
		t.Fatal("a wiped member and one that is behind made a majority")
	}
	holder.Start()
	waitOnlyVoters(c)
	c.Intact(history)
}

func TestAMemberRestartsAtANewAddress(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	load := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Start()
	moved := c.Leader()
	id := moved.ID()
	moved.Stop()
	moved.Listen = c.FreeAddress()
	moved.Address, moved.Flags = moved.Listen, append(moved.Flags, "--advertise", moved.Listen)
	moved.Start()
	c.WaitStatus("the new address to be known", func(status client.Status) bool {
		return seatsAre(status, c.Members) && seatOf(status, moved).Address == moved.Address
	})
	if moved.ID() != id {
		t.Errorf("%s came back as %s", id, moved.ID())
	}
	c.Others(moved)[0].Kill()
	load.WaitMore(50)
	load.Stop()
	c.Intact(load)
}

func TestAMemberMovesWhileTheLeaderIsDead(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	load := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Start()
	leader := c.Leader()
	moved := c.Others(leader)[0]
	moved.Stop()
	c.Record("fills", client.StartOptions{}) // so only the member that stays can win
	leader.Kill()
	moved.Listen = c.FreeAddress()
	moved.Address, moved.Flags = moved.Listen, append(moved.Flags, "--advertise", moved.Listen)
	moved.Start()
	c.WaitStatus("the new address to be known", func(status client.Status) bool { return seatOf(status, moved).Address == moved.Address })
	load.WaitMore(50)
	leader.Start()
	load.Stop()
	c.Intact(load)
}

func TestAMemberThatMissedAReplacementMovesWhileTheLeaderIsDead(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	history := stoppedHistory(t, c, "yesterday", 64<<10)
	leader := c.Leader()
	moved, replaced := c.Others(leader)[0], c.Others(leader)[1]
	moved.Stop()
	newcomer := c.Join("n4", "--replace", replaced.Name)
	replaced.Process().Wait()
	c.Forget(replaced)
	leader.Kill()
	moved.Listen = c.FreeAddress()
	moved.Address, moved.Flags = moved.Listen, []string{"--advertise", moved.Listen, "--join", newcomer.Address}
	moved.Start()
	c.WaitStatus("the new address to be known", func(status client.Status) bool { return seatOf(status, moved).Address == moved.Address })
	leader.Start()
	waitOnlyVoters(c)
	c.Intact(history)
}

func TestANewcomerKnowsProducersWhoseMessagesWerePurged(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	id, named := c.Record("orders", client.StartOptions{SegmentSize: 64 << 10}), client.PublisherOptions{Name: "gateway"}
	former, err := c.Client().Publisher(t.Context(), id, named)
	harness.Must(t, err)
	_, err = former.Publish(t.Context(), []byte("an order"))
	harness.Must(t, errors.Join(err, former.Close(t.Context())))
	filler := c.Producer(id, harness.Load{Size: historyMessage}).Send(64)
	if purged, err := c.Client().PurgeSegments(t.Context(), id, filler.End()); err != nil || purged.Start == 0 {
		t.Fatalf("nothing was purged: %v", err)
	}

	newcomer := c.Join("n2")
	waitOnlyVoters(c)
	c.MakeLeader(newcomer)
	heir, err := c.Client().Publisher(t.Context(), id, named)
	harness.Must(t, err)
	defer heir.Close(t.Context())
	if heir.Next() != 1 {
		t.Errorf("after one message, the name's numbers go on from %d", heir.Next())
	}
}

func TestAMemberThatSleptThroughAReplacementMakesAMajorityWithTheNewcomer(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	load := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Send(100)
	survivor, replaced, absent := c.Members[0], c.Members[1], c.Members[2]
	absent.Kill()
	newcomer := c.Join("n4", "--replace", replaced.Name)
	c.WaitStatus("the replacement to finish", func(status client.Status) bool {
		return !status.Changing && hasVote(seatOf(status, newcomer)) && len(status.Members) == 3
	})
	c.Forget(replaced)
	load.Send(100)

	survivor.Kill()
	absent.Start()
	load.Send(100)
	c.Intact(load)
}
