package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestAClusterGrowsAndShrinksUnderLoad(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	stopped := []*harness.Producer{stoppedHistory(t, c, "of one", 512<<10)}
	load := c.Producer(c.Record("orders", client.StartOptions{SegmentSize: 64 << 10}), harness.Load{Rate: 500}).Start()
	tail := c.Follow(load.Recording, nil)
	check := func() {
		t.Helper()
		voters := len(c.Members)
		if status := waitOnlyVoters(c); status.CanLose != (voters-1)/2 {
			t.Errorf("%d voters can lose %d", voters, status.CanLose)
		}
		load.WaitMore(20)
	}
	for size := 2; size <= 5; size++ {
		c.Join(fmt.Sprint("n", size))
		if check(); size%2 == 1 {
			stopped = append(stopped, stoppedHistory(t, c, fmt.Sprint("of ", size), 128<<10))
		}
	}
	if listed := c.MustRun("", "member", "list"); strings.Count(listed, "\n") != 6 || !strings.Contains(listed, string(c.Member("n5").ID())) {
		t.Errorf("member list printed\n%s", listed)
	}
	c.Intact(stopped[0])
	// The oldest goes first, so the last one left was there for the least.
	for len(c.Members) > 1 {
		oldest := c.Members[0]
		c.MustRun("", "member", "remove", oldest.Name)
		c.Forget(oldest)
		check()
	}
	mustBeRefused(t, c, "the last voter", func() harness.Result { return c.Run("", "member", "remove", "n5") })
	load.Stop()
	tail.Saw(load)
	for _, p := range append(stopped, load) {
		c.Intact(p)
	}
}

func TestARemovalWaitsUntilTheNewMajorityHoldsTheData(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	first, second, behind := c.Members[0], c.Members[1], c.Members[2]
	behind.Stop()
	history := stoppedHistory(t, c, "yesterday", 2<<20)
	behind.Flags = append(behind.Flags, "--catch-up-rate", "1KiB")
	behind.Start()
	empty := c.Join("n4")
	c.WaitStatus("n4 to vote", func(status client.Status) bool { return hasVote(seatOf(status, empty)) && !status.Changing })

	c.MustRun("", "member", "remove", first.Name)
	c.Forget(first)
	if held := empty.Written(history.Recording); held != history.End() {
		t.Fatalf("n1 is out, though n4 holds %d of %d messages", held, history.End())
	}
	removal := c.Spawn(harness.Command{Args: []string{"member", "remove", second.Name, "--timeout", harness.Patience.String()}})
	status := c.WaitStatus("the removal to wait", func(status client.Status) bool {
		return namesProblem(status, "n2 is being removed; waiting for a majority of the new voters to hold recording 1")
	})
	if !hasVote(seatOf(status, second)) || removal.Exited() {
		t.Fatalf("n2 is out, though n3 holds %d of %d messages", behind.Written(history.Recording), history.End())
	}

	behind.Stop()
	behind.Flags = append(behind.Flags, "--catch-up-rate", "0")
	behind.Start()
	if result := removal.Wait(); result.Code != 0 || behind.Written(history.Recording) != history.End() {
		t.Fatalf("the removal exited with code %d, and n3 holds %d messages: %s", result.Code, behind.Written(history.Recording), result.Stderr)
	}
	c.Forget(second)
	waitOnlyVoters(c)
	c.Intact(history)
}

// mustBeRefused checks that an attempt fails with the reason, and leaves the seats as they were.
func mustBeRefused(t *testing.T, c *harness.Cluster, reason string, attempt func() harness.Result) {
	t.Helper()
	seats := func() (seats []string) {
		var status client.Status
		harness.Eventually(t, "the leader's status", func() (err error) {
			status, err = c.Leader().Status()
			return err
		})
		for _, seat := range status.Members {
			seats = append(seats, fmt.Sprint(seat.ID, " at ", seat.Address, " votes: ", hasVote(seat)))
		}
		return append(seats, fmt.Sprint("changing: ", status.Changing))
	}
	before := seats()
	if result := attempt(); result.Code != 1 || !strings.Contains(result.Stderr, reason) {
		t.Fatalf("want a refusal that says %q, got code %d: %s%s", reason, result.Code, result.Stdout, result.Stderr)
	}
	if after := seats(); !slices.Equal(before, after) {
		t.Fatalf("a refusal changed %q to %q", before, after)
	}
}

func TestBadJoinsAreRefusedAndChangeNothing(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	history := stoppedHistory(t, c, "yesterday", 1<<20)
	ours := strings.Join(c.Addresses(), ",")
	refused := func(reason string, m *harness.Member) {
		t.Helper()
		c.Forget(m)
		mustBeRefused(t, c, reason, func() harness.Result { return m.Spawn().Wait() })
	}
	namesake := c.Add("n2", "--join", ours)
	refused("the name n2 is in use by a live member", namesake)
	refused(`there is no member "n9"`, c.Add("n4", "--join", ours, "--replace", "n9"))

	other := harness.New(t, harness.Options{Members: 1})
	foreign, stranger := recordHistory(other, "theirs", 64<<10), other.Members[0]
	theirs := other.WaitHealthy().ClusterID
	refused("name the members of one cluster only", c.Add("n4", "--join", ours+","+stranger.Address))
	stranger.Stop()
	stranger.Flags = []string{"--join", ours}
	mustBeRefused(t, c, fmt.Sprintf("belongs to cluster %s, but", theirs), func() harness.Result { return stranger.Spawn().Wait() })
	stranger.Flags = nil
	stranger.Start()
	other.Intact(foreign)

	// The refused directory serves under another name. Its join is the first change, and a slow one.
	slow := c.Add("n4", "--join", ours, "--catch-up-rate", "1KiB")
	slow.DataDir = namesake.DataDir
	slow.Start()
	c.WaitStatus("n4 to be replaying", func(status client.Status) bool { return seatOf(status, slow).CatchUp != nil })
	const busy = "another membership change is under way: n4 is joining"
	second := c.Join("n5")
	harness.WaitFor(t, "n5 to wait its turn", func() bool { return strings.Contains(second.Log(), "turn yet: n4 is joining") })
	mustBeRefused(t, c, busy, func() harness.Result { return c.Run("", "member", "remove", "n3") })

	c.MustRun("", "member", "remove", "n4") // which calls its join off, and lets n5 in
	c.Forget(slow)
	waitOnlyVoters(c)
	c.Intact(history)
}

func TestARemovalThatWouldLoseAMajorityOrTheOnlyCopyIsRefused(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	holder, emptied, behind := c.Members[0], c.Members[1], c.Members[2]
	remove := func(m *harness.Member) func() harness.Result {
		return func() harness.Result { return c.Run("", "member", "remove", m.Name) }
	}
	behind.Stop()
	history := stoppedHistory(t, c, "yesterday", 256<<10)
	mustBeRefused(t, c, "no majority", remove(holder))

	harness.Kill(holder, emptied)
	harness.Must(t, os.RemoveAll(filepath.Dir(emptied.Segments(history.Recording)[0])))
	harness.Start(emptied, behind)
	mustBeRefused(t, c, "n1 may have the only copy of recording 1", remove(holder))

	holder.Start()
	waitOnlyVoters(c)
	c.Intact(history)
}

func TestOneSurvivorRebuildsTheCluster(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	stopped, history := stoppedHistory(t, c, "yesterday", 256<<10), recordHistory(c, "orders", 512<<10)
	was := c.WaitHealthy().ClusterID
	survivor := c.Member("n2")
	survivor.WaitWritten(history.Recording, history.End())
	force := []string{"recover", "--force-new-cluster", "--data", survivor.DataDir, "--run-dir", survivor.RunDir}
	if running := c.Run("", append(force, "--yes")...); running.Code != 1 {
		t.Fatalf("on a running member it exited with code %d", running.Code)
	}
	_ = history.Abandon()
	harness.Kill(c.Members...)
	for _, m := range c.Others(survivor) {
		m.Wipe()
	}
	id := survivor.ID()
	if unasked := c.Run("", force...); unasked.Code == 0 || survivor.ID() != id {
		t.Fatal("it went ahead without --yes")
	}
	printed := c.MustRun("", append(force, "--yes")...)
	for _, p := range []*harness.Producer{stopped, history} {
		if !strings.Contains(printed, fmt.Sprintf("the last position kept is %d\n", p.End()-1)) {
			t.Errorf("recording %d ends at %d, but it printed\n%s", p.Recording, p.End(), printed)
		}
	}

	survivor.Start()
	status := waitOnlyVoters(c)
	if losses := status.Recordings[1].PossibleLosses; status.ClusterID == was || len(losses) != 1 || losses[0].Position != history.End() {
		t.Errorf("cluster %s became %s, with the possible losses %v", was, status.ClusterID, losses)
	}
	load := c.Producer(history.Recording, harness.Load{}).Start()
	harness.Start(c.Others(survivor)...)
	waitOnlyVoters(c)
	load.Stop()
	c.Intact(history, load)
	c.Intact(stopped)
}
