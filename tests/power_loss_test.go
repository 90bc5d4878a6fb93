package tests

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestOneMembersPowerLossHeals(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	load := c.Producer(c.Record("orders", client.StartOptions{SegmentSize: 64 << 10}), harness.Load{Size: 1000}).Start()
	tail := c.Follow(load.Recording, nil)
	for _, loss := range []harness.Loss{harness.DropUnsynced, harness.ZeroUnsynced} {
		for _, leads := range []bool{false, true} {
			load.WaitMore(100)
			m := c.Leader()
			if !leads {
				m = c.Others(m)[0]
			}
			m.PowerLoss(loss)
			m.Start()
			if losses := waitOnlyVoters(c).Recordings[0].PossibleLosses; len(losses) > 0 {
				t.Fatalf("one member's power loss left the possible losses %v", losses)
			}
		}
	}
	load.Stop()
	tail.Saw(load)
	c.Intact(load)
	c.SameSegments(load.Recording)
}

// loseTheEndEverywhere cuts every member's power, with less left on the first than on the others and
// part of what p had acknowledged on none. It returns the end of the longest tail.
func loseTheEndEverywhere(t *testing.T, c *harness.Cluster, p *harness.Producer) (longest client.Position) {
	t.Helper()
	for _, m := range c.Members {
		m.WaitWritten(p.Recording, p.End())
	}
	harness.Kill(c.Members...)
	for i, m := range c.Members {
		dropSegmentsAfter(t, m, p.Recording, 1+min(i, 1))
		m.PowerLoss(harness.DropUnsynced)
		longest = max(longest, m.Written(p.Recording))
	}
	if longest >= p.End() {
		t.Fatalf("nothing was lost of %d messages", p.End())
	}
	return longest
}

// waitBlocked waits until the first recording alone is blocked, and returns why.
func waitBlocked(c *harness.Cluster, saying string) string {
	return c.WaitStatus("the first recording alone to be blocked, saying "+saying, func(status client.Status) bool {
		return status.Health == client.Unavailable && len(status.Recordings) > 0 && namesProblem(status, saying) &&
			status.Recordings[0].State == client.RecordingBlocked && strings.Contains(status.Recordings[0].Blocked, saying) &&
			!slices.ContainsFunc(status.Recordings[1:], func(r client.Recording) bool { return r.State == client.RecordingBlocked })
	}).Recordings[0].Blocked
}

// mustGoOnFrom checks that a loss is noted at a position, that all of p's before it is kept, and
// that new messages follow.
func mustGoOnFrom(t *testing.T, c *harness.Cluster, p *harness.Producer, position client.Position) {
	t.Helper()
	waitOnlyVoters(c)
	recording, err := c.Client().Describe(t.Context(), p.Recording)
	if losses := recording.PossibleLosses; err != nil || len(losses) != 1 || losses[0].Position != position {
		t.Fatalf("want one possible loss at %d, got %v: %v", position, losses, err)
	}
	want := slices.Concat(firstMessages(p, int(position)), firstMessages(c.Producer(p.Recording, harness.Load{}).Send(10), 10))
	for _, m := range c.Members {
		if got, err := readOwnCopy(c, p.Recording, m.Name); err != nil || !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("%s has %d messages, which are not the %d kept and 10 new ones: %v", m.Name, len(got), position, err)
		}
	}
}

func TestAPowerLossOnAllMembersBlocksOnlyLevelZero(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	unsynced := recordHistory(c, "unsynced", 1<<20)
	reader := c.Follow(unsynced.Recording, nil)
	reader.Saw(unsynced)
	stopped := stoppedHistory(t, c, "stopped", 128<<10)
	var synced []*harness.Producer
	for _, level := range []client.SyncLevel{1, 2} {
		p := c.Producer(c.Record(fmt.Sprint("level ", level), client.StartOptions{SyncLevel: level}), harness.Load{Rate: 200}).Start()
		p.WaitMore(10)
		synced = append(synced, p)
	}
	kept := loseTheEndEverywhere(t, c, unsynced)
	harness.Start(c.Members...)

	waitBlocked(c, fmt.Sprintf("possible loss of acknowledged messages from position %d on, since n1, n2 and n3 lost power", kept))
	harness.Eventually(t, "status to say what to do", func() error {
		shown := c.Run("", "status")
		saysWhatToDo := strings.Contains(shown.Stdout, "next: clusterctl recover --accept-loss")
		if shown.Code != 2 || !saysWhatToDo || !strings.Contains(shown.Stdout, " 0..? ") {
			return errors.New(shown.Stdout)
		}
		return nil
	})
	for _, p := range synced {
		p.WaitMore(10)
		p.Stop()
		c.Intact(p)
	}
	c.Intact(stopped)
	harness.Eventually(t, "a new producer to be told of the block", func() error {
		_, err := c.ClientWithTimeout(300*time.Millisecond).Publisher(t.Context(), unsynced.Recording, client.PublisherOptions{})
		if err == nil {
			t.Fatal("a blocked recording took a producer")
		} else if errors.Is(err, client.ErrBlocked) {
			return nil
		}
		return err
	})

	if unasked := c.Run("", "recover", "--accept-loss"); unasked.Code == 0 {
		t.Fatal("it went ahead without --yes")
	}
	if printed := c.MustRun("", "recover", "--accept-loss", "--yes"); !strings.Contains(printed, fmt.Sprintf("goes on from position %d;", kept)) {
		t.Errorf("the longest tail ends at %d, but it printed %q", kept, printed)
	}
	mustFailAt(t, "a reader past the loss", reader.Wait(), client.ErrLost, kept)
	harness.WaitFor(t, "the producer to fail", func() bool { return unsynced.Flush() != nil })
	mustFailAt(t, "a producer past the loss", unsynced.Flush(), client.ErrLost, kept)
	mustGoOnFrom(t, c, unsynced, kept)
}

func TestALossIsAcceptedUnattendedOnceEveryVoterHasAnswered(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Flags: []string{"--on-possible-loss", "continue"}})
	p := recordHistory(c, "orders", 1<<20)
	kept := loseTheEndEverywhere(t, c, p)
	harness.Start(c.Members[:2]...)
	waitBlocked(c, "waiting for n3")
	c.Members[2].Start()
	mustGoOnFrom(t, c, p, kept)
}
