package tests

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// strandedHistory is 100 messages at level 2 that only the leader and one follower hold.
type strandedHistory struct {
	*harness.Producer
	leader, holder, laggard *harness.Member
	// before is the size of the holder's segment without them.
	before int64
}

func strandHistory(t *testing.T, c *harness.Cluster, beforehand func(holder *harness.Member)) strandedHistory {
	h := strandedHistory{Producer: c.Producer(c.Record("orders", client.StartOptions{SyncLevel: 2}), harness.Load{}).Send(1)}
	c.Intact(h.Producer)
	h.leader = c.Leader()
	h.holder, h.laggard = c.Others(h.leader)[0], c.Others(h.leader)[1]
	beforehand(h.holder)
	c.WaitHealthy()
	c.MakeLeader(h.leader)
	h.laggard.Stop()
	h.before = succeeds(os.Stat(h.holder.Segments(h.Recording)[0]))(t).Size()
	for range 10 {
		h.Send(10)
	}
	h.Stop()
	return h
}

func copyDirectory(t *testing.T, from, to string) string {
	t.Helper()
	harness.Must(t, errors.Join(os.RemoveAll(to), os.CopyFS(to, os.DirFS(from))))
	return to
}

func backUp(t *testing.T, m *harness.Member) string {
	t.Helper()
	return copyDirectory(t, m.DataDir, t.TempDir())
}

func mustNoteNoLoss(t *testing.T, c *harness.Cluster) {
	t.Helper()
	for _, r := range c.WaitHealthy().Recordings {
		if len(r.PossibleLosses) > 0 {
			t.Errorf("recording %d notes the losses %+v", r.ID, r.PossibleLosses)
		}
	}
}

func TestAMemberThatCutsBytesAfterAPowerLossIsNoWitness(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*testing.T, string, int64){
		"a flipped bit": func(t *testing.T, segment string, offset int64) { flipBitAt(t, segment, int(offset)+100) },
		"a torn batch":  func(t *testing.T, segment string, offset int64) { harness.Must(t, os.Truncate(segment, offset+70)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t, harness.Options{})
			h := strandHistory(t, c, func(*harness.Member) {})
			harness.Kill(h.leader, h.holder)
			segment := h.holder.Segments(h.Recording)[0]
			harness.Must(t, errors.Join(os.RemoveAll(h.holder.RunDir), os.RemoveAll(indexOfSegment(segment))))
			spoil(t, segment, h.before)

			harness.Start(h.holder, h.laggard)
			waitBlocked(c, "waiting for "+h.leader.Name)
			h.leader.Start()
			mustNoteNoLoss(t, c)
			c.Intact(h.Producer)
		})
	}
}

func TestTornTailsOnEveryMemberNeedNoOperator(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	p := c.Producer(c.Record("orders", client.StartOptions{SyncLevel: 1}), harness.Load{}).Send(20)
	c.Intact(p)
	harness.Kill(c.Members...)
	for _, m := range c.Members {
		segment := m.Segments(p.Recording)[0]
		harness.Must(t, errors.Join(os.RemoveAll(m.RunDir), os.WriteFile(segment, append(contentOf(t, segment), make([]byte, 300)...), 0o640)))
	}
	// The doubt must stay a mild one across a second crash.
	c.Members[0].Start()
	c.Members[0].WaitWritten(p.Recording, 20)
	awaitLogged(t, c.Members[:1], "serving", 2)
	c.Members[0].Kill()
	harness.Start(c.Members...)
	mustNoteNoLoss(t, c)
	c.Intact(p.Send(1))
}

func TestASingleNodeGoesOnOnlyAfterATornTail(t *testing.T) {
	t.Parallel()
	zeros := make([]byte, 40)
	for name, blocks := range map[string]bool{"torn": false, "holed": true, "rotten": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t, harness.Options{Members: 1})
			m, p := c.Members[0], c.Producer(c.Record("orders", client.StartOptions{SyncLevel: 2}), harness.Load{Size: 200}).Send(1).Send(1)
			m.Kill()
			segment := m.Segments(p.Recording)[0]
			harness.Must(t, errors.Join(os.RemoveAll(m.RunDir), os.RemoveAll(indexOfSegment(segment))))
			switch content := contentOf(t, segment); name {
			case "torn":
				harness.Must(t, os.WriteFile(segment, append(content, zeros...), 0o640))
			case "holed":
				patchFile(t, segment, 100, zeros)
			case "rotten":
				flipBitAt(t, segment, len(content)-10)
			}
			m.Start()
			if blocks {
				waitBlocked(c, "possible loss")
				return
			}
			mustNoteNoLoss(t, c)
			c.Intact(p)
		})
	}
}

func TestALossThatNobodyCouldSeeIsSetAsideAndNeedsAnOperator(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	h := strandHistory(t, c, func(*harness.Member) {})
	harness.Kill(h.leader, h.holder)
	held := contentOf(t, h.leader.Segments(h.Recording)[0])[h.before:]
	segment := h.holder.Segments(h.Recording)[0]
	harness.Must(t, errors.Join(os.RemoveAll(h.holder.RunDir), os.RemoveAll(indexOfSegment(segment)), os.Truncate(segment, h.before)))
	harness.Start(h.holder, h.laggard)
	c.MustRun("after\n", "record", "orders")

	h.leader.Start()
	awaitMetric(t, "unacknowledged_losses", 1, 1, h.holder)
	// The note is in the catalog, so it outlasts the member that found it.
	h.leader.Stop()
	h.leader.Start()
	status := c.WaitStatus("only the loss to be wrong", func(s client.Status) bool { return len(s.Problems) == 1 && namesProblem(s, "100 messages") })
	if loss := status.Recordings[0].PossibleLosses; status.Health != client.Degraded || len(loss) != 1 || loss[0].Position != 1 || loss[0].SetAsideOn != h.leader.Name {
		t.Fatalf("the cluster is %s, with the losses %+v", status.Health, loss)
	}
	aside := succeeds(filepath.Glob(recordingFolder(h.leader, h.Recording, "set-aside", "*")))(t)
	if len(aside) != 1 || !bytes.Equal(contentOf(t, aside[0]), held) {
		t.Errorf("set aside are %v", aside)
	}
	c.MustRun("", "recover", "--accept-loss", "--yes")
	if losses := c.WaitHealthy().Recordings[0].PossibleLosses; len(losses) != 1 || losses[0].Unacknowledged {
		t.Errorf("the losses are now %+v", losses)
	}
}

func TestARestoredMemberNeitherVotesNorWitnesses(t *testing.T) {
	t.Parallel()
	// A snapshot of the whole disk keeps every file's identity, so only the count of starts shows it.
	for name, sameFiles := range map[string]bool{"from a copy": false, "from a snapshot of the disk": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t, harness.Options{})
			var backup string
			h := strandHistory(t, c, func(holder *harness.Member) {
				holder.Stop()
				backup = backUp(t, holder)
				if lineage := filepath.Join(backup, "lineage"); sameFiles {
					harness.Must(t, errors.Join(os.Remove(lineage), os.Link(filepath.Join(holder.DataDir, "lineage"), lineage)))
				}
				holder.Start()
				awaitLogged(t, c.Members, `"member":"`+string(holder.ID())+`","start":{"number":3`, 1)
			})
			c.Record("known only to two", client.StartOptions{SyncLevel: 2})
			h.leader.Kill()
			h.holder.Stop()
			harness.Must(t, errors.Join(os.RemoveAll(h.holder.DataDir), os.Rename(backup, h.holder.DataDir)))

			harness.Start(h.holder, h.laggard)
			c.WaitStatus("the restored member to wait", func(s client.Status) bool { return s.Leader == "" && namesProblem(s, "restored directory") })
			h.leader.Start()
			mustNoteNoLoss(t, c)
			c.Intact(h.Producer)
			c.MustRun("", "describe", "known only to two")
		})
	}
}

func TestABackupOfARunningMemberIsNoticedWhenPutBackInPlace(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	var backup string
	h := strandHistory(t, c, func(holder *harness.Member) { backup = backUp(t, holder) })
	h.leader.Kill()
	h.holder.Stop()
	// The lineage file keeps its identity, as it does when its content is written over.
	kept, lineage := filepath.Join(t.TempDir(), "lineage"), filepath.Join(h.holder.DataDir, "lineage")
	harness.Must(t, os.Link(lineage, kept))
	copyDirectory(t, backup, h.holder.DataDir)
	harness.Must(t, errors.Join(os.WriteFile(kept, contentOf(t, lineage), 0o640), os.Rename(kept, lineage)))

	harness.Start(h.holder, h.laggard)
	c.WaitStatus("the restored member to wait", func(s client.Status) bool { return s.Leader == "" && namesProblem(s, "restored directory") })
	h.leader.Start()
	mustNoteNoLoss(t, c)
	c.Intact(h.Producer)
}

func TestASnapshotOfARunningMemberIsNoticedAfterAMinute(t *testing.T) {
	if !harness.Long() {
		t.Skip("it takes a minute; run make test-long")
	}
	t.Parallel()
	c := harness.New(t, harness.Options{})
	m, p := c.Members[0], c.Producer(c.Record("orders", client.StartOptions{SyncLevel: 2}), harness.Load{}).Send(10)
	counted := func(number string) string { return `"member":"` + string(m.ID()) + `","start":{"number":` + number }
	awaitLogged(t, c.Members, counted("1"), 1)
	m.Freeze()
	snapshot := backUp(t, m)
	lineage := filepath.Join(snapshot, "lineage")
	harness.Must(t, errors.Join(os.Remove(lineage), os.Link(filepath.Join(m.DataDir, "lineage"), lineage)))
	m.Thaw()
	// One wait lasts a minute at most, so the first half of it is spent recording.
	for began := time.Now(); time.Since(began) < 30*time.Second; {
		p.Send(1)
	}
	awaitLogged(t, c.Members, counted("2"), 1)
	m.Kill()
	harness.Must(t, errors.Join(os.RemoveAll(m.RunDir), os.RemoveAll(m.DataDir), os.Rename(snapshot, m.DataDir)))
	m.Start()
	awaitLogged(t, c.Members[:1], "knows of a later start", 1)
	mustNoteNoLoss(t, c)
	c.Intact(p.Send(1))
}

func TestLostCatalogEntriesAreNotedByTheMemberThatHasThem(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	h := strandHistory(t, c, func(*harness.Member) {})
	// The holder's disk drops every sync of its catalog and its Raft log from here on.
	h.holder.Freeze()
	before := backUp(t, h.holder)
	h.holder.Thaw()
	c.Record("known only to two", client.StartOptions{SyncLevel: 2})
	harness.Kill(h.leader, h.holder)
	lineage := filepath.Join(before, "lineage")
	harness.Must(t, errors.Join(os.Remove(lineage), os.Link(filepath.Join(h.holder.DataDir, "lineage"), lineage)))
	harness.Must(t, errors.Join(os.RemoveAll(h.holder.DataDir), os.Rename(before, h.holder.DataDir)))
	harness.Start(h.holder, h.laggard)
	c.MustRun("after\n", "record", "orders")

	wantRefusal(t, h.leader.Spawn().Wait(), "gone on without committed catalog entries", "keep this directory")
	isNoted := func(s client.Status) bool { return namesProblem(s, h.leader.Name+" has them in its data directory") }
	c.WaitStatus("the loss to be noted", isNoted)
	c.MustRun("", "member", "remove", h.leader.Name)
	c.Forget(h.leader)
	c.WaitStatus("the note to outlast the member", func(s client.Status) bool { return len(s.Members) == 2 && s.Health == client.Degraded && isNoted(s) })
	c.MustRun("", "recover", "--accept-loss", "--yes")
	c.WaitHealthy()
}

func TestMovingToNewDisksNeedsNoOperator(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Send(10)
	for _, moving := range [][]*harness.Member{c.Members[:1], c.Members} {
		for _, m := range moving {
			m.Stop()
			m.DataDir = backUp(t, m)
		}
		harness.Start(moving...)
		mustNoteNoLoss(t, c)
		c.Intact(p.Send(10))
	}
}

func TestACopyOfRunningMembersExitsAndTouchesNothing(t *testing.T) {
	t.Parallel()
	c, copies := harness.New(t, harness.Options{}), harness.New(t, harness.Options{Unstarted: true})
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Send(10)
	for i, m := range c.Members {
		m.Stop()
		copyDirectory(t, m.DataDir, copies.Members[i].DataDir)
		m.Start()
		c.WaitHealthy()
	}
	// Its own original is down, so the first copy can tell only by the other members.
	c.Members[0].Stop()
	for _, m := range copies.Members {
		if got := m.Spawn().Wait(); got.Code != 79 || !strings.Contains(got.Stderr, "still answers at") || !strings.Contains(got.Stderr, "--force-new-cluster") {
			t.Errorf("the copy of %s gave %+v", m.Name, got)
		}
	}
	c.Members[0].Start()
	for i, seat := range c.WaitHealthy().Members {
		if seat.Address != c.Members[i].Address {
			t.Errorf("%s has moved to %s", seat.Name, seat.Address)
		}
	}
	c.Intact(p.Send(1))
}

func TestAMemberThatMovedAwayCannotComeBackBesideItself(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	old := c.Members[0]
	old.Stop()
	moved := c.Add(old.Name, "--join", c.Members[1].Address)
	copyDirectory(t, old.DataDir, moved.DataDir)
	c.Forget(old)
	moved.Start()
	c.WaitStatus("the move", func(s client.Status) bool {
		return s.Health == client.Healthy && seatOf(s, moved).Address == moved.Address
	})
	if got := old.Spawn().Wait(); got.Code != 79 {
		t.Errorf("the old directory gave %+v", got)
	}
	if seat := seatOf(c.WaitHealthy(), moved); seat.Address != moved.Address {
		t.Errorf("the seat is at %s", seat.Address)
	}
}

func TestAnUndoneHistoryIsLostToItsReadersAndProducers(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	operator, ctx := c.Client(), c.Context()
	id := c.Record("orders", client.StartOptions{})
	c.MustRun("kept\n", "record", "orders")
	restart := func(meanwhile func(*harness.Member)) {
		for _, m := range c.Members {
			m.Stop()
		}
		for _, m := range c.Members {
			meanwhile(m)
		}
		harness.Start(c.Members...)
		c.WaitHealthy()
	}
	backups := map[*harness.Member]string{}
	restart(func(m *harness.Member) { backups[m] = backUp(t, m) })
	// Later terms than the restored cluster will have.
	for _, m := range slices.Concat(c.Members, c.Members) {
		c.MakeLeader(m)
	}

	publisher := succeeds(operator.Publisher(ctx, id, client.PublisherOptions{}))(t)
	succeeds(publisher.Publish(ctx, []byte("undone")))(t)
	following := succeeds(operator.Replay(ctx, id, client.ReplayOptions{From: &client.Cursor{Position: 1}, Follow: true}))(t)
	defer following.Close()
	succeeds(following.Next(ctx))(t)
	unborn := c.Record("fills", client.StartOptions{})
	waiting := succeeds(operator.Replay(ctx, unborn, client.ReplayOptions{Follow: true}))(t)
	defer waiting.Close()

	restart(func(m *harness.Member) { copyDirectory(t, backups[m], m.DataDir) })
	c.MustRun("other\nmessages\n", "record", "orders")
	c.MustRun("salary\n", "record", "payroll")
	isRefused(operator.Replay(ctx, id, client.ReplayOptions{From: new(following.Cursor())}))(t, client.ErrLost, "backup")
	isRefused(following.Next(ctx))(t, client.ErrLost, "backup")
	isRefused(waiting.Next(ctx))(t, client.ErrLost, "backup")
	if _, err := publisher.Publish(ctx, []byte("more")); !errors.Is(err, client.ErrLost) {
		t.Errorf("the producer got %v", err)
	}
	_ = publisher.Close(ctx) // it has failed
}

func TestDamageOutlivesARestartAndKeepsTheGoodCopyInTheCluster(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1, Flags: []string{"--scrub-rate", "0"}})
	first, second := c.Members[0], c.Join("n2")
	waitOnlyVoters(c)
	history := stoppedHistory(t, c, "orders", 1<<20)
	second.Stop()
	segments := first.Segments(history.Recording)
	known := flipBitAt(t, segments[1], 200)
	if got := c.Run("", "replay", "orders", "--member", "n1", "--stale", "--timeout", "5s"); got.Code == 0 {
		t.Fatal("the damage was not met")
	}
	first.Stop()
	first.Start()
	c.WaitStatus("the damage to be remembered", func(s client.Status) bool { return namesProblem(s, "n1 has damage") })
	second.Start()
	harness.WaitFor(t, "the repair", known)
	c.WaitHealthy()

	unknown := flipBitAt(t, segments[2], 200)
	c.MustRun("", "member", "remove", "n2")
	c.Forget(second)
	if !unknown() {
		t.Error("the only good copy was removed")
	}
	c.Intact(history)
}

func TestTheScrubGoesOnWhereItWas(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1, Flags: []string{"--scrub-rate", "512KiB"}})
	m, history := c.Members[0], stoppedHistory(t, c, "orders", 8<<20)
	place := filepath.Join(m.DataDir, "scrub")
	harness.WaitFor(t, "the scrub to save its place", func() bool { return fileExists(place) })
	m.Stop()
	// One is behind that place, and the other far ahead of it.
	segments := m.Segments(history.Recording)
	flipBitAt(t, segments[0], 200)
	flipBitAt(t, segments[len(segments)-2], 200)
	m.Flags = []string{"--scrub-rate", "100MiB"}
	m.Start()
	status := c.WaitStatus("damage", func(s client.Status) bool { return namesProblem(s, "has damage") })
	if namesProblem(status, "at position 0,") {
		t.Errorf("the scrub began again: %q", status.Problems)
	}
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestTheRunDirectoryIsLookedAfter(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	m, p := c.Members[0], c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Send(10)
	harness.Must(t, os.RemoveAll(m.RunDir))
	awaitLogged(t, c.Members, "made it again", 1)
	p.Send(10)
	m.Kill()
	m.Start()
	mustNoteNoLoss(t, c)

	// At level 0 and with no mark, only a clean stop lets the recording go on.
	p.Send(10)
	m.Process().Signal(syscall.SIGHUP)
	if got := m.Process().Wait(); got.Code != 0 {
		t.Fatalf("SIGHUP gave %d", got.Code)
	}
	harness.Must(t, os.Chmod(m.RunDir, 0o777))
	wantRefusal(t, m.Spawn().Wait(), "others may write", "--run-dir")
	harness.Must(t, os.RemoveAll(m.RunDir))
	m.Start()
	mustNoteNoLoss(t, c)
	c.Intact(p)
}
