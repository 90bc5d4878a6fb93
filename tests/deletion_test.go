package tests

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func awaitStart(t *testing.T, c *client.Client, id client.RecordingID, least client.Position) client.Recording {
	t.Helper()
	return awaitCopy(t, c, id, fmt.Sprint("the start to reach ", least), func(r client.Recording) bool { return r.Start >= least })
}

func TestRetainRefusesDoubtfulUnitsAndAsksBeforeItDeletes(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	history := recordHistory(c, "orders", 512<<10)
	for flag, advice := range map[string]string{"--age=6M": "6min or 6mo", "--age=6m": "6min or 6mo", "--size=50": "50GiB"} {
		if got := c.Run("", "retain", "orders", flag, "--yes"); got.Code != 2 || !strings.Contains(got.Stderr, advice) {
			t.Errorf("%s gave %+v", flag, got)
		}
	}
	mustPrint(t, c, "recording 1 (\"orders\") keeps at most 1GiB of the last 7y\n", "retain", "orders", "--age", "7y", "--size", "1GiB")
	wantRefusal(t, c.Run("", "retain", "orders", "--size", "128KiB"), "would delete positions 0..", "--yes")
	c.Intact(history)
	c.MustRun("", "retain", "orders", "--size", "128KiB", "--yes")
	awaitStart(t, c.Client(), history.Recording, 1)
}

func TestDetachedSegmentsOutlastRetentionAndReplacements(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	m, operator, ctx := c.Members[0], c.Client(), t.Context()
	history := recordHistory(c, "orders", 1<<20)
	id := history.Recording
	detachedBelow := succeeds(operator.DetachSegments(ctx, id, history.End()/2))(t).Start
	detached := func() []string { return succeeds(filepath.Glob(recordingFolder(m, id, "detached", "*.seg")))(t) }
	kept := detached()
	succeeds(operator.SetRetention(ctx, id, client.Retention{MaxBytes: 700 << 10}))(t)
	isRefused(operator.AttachSegments(ctx, id, nil))(t, client.ErrConflict, "would delete the attached segments")

	succeeds(operator.SetRetention(ctx, id, client.Retention{MaxBytes: 128 << 10}))(t)
	r := awaitStart(t, operator, id, detachedBelow+1)
	harness.WaitFor(t, "the expired files to go", func() bool { return len(m.Segments(id)) <= 3 })
	if files := detached(); !slices.Equal(r.Detached, []client.Range{{First: 0, End: detachedBelow}}) || len(kept) == 0 || !slices.Equal(files, kept) {
		t.Fatalf("detached are %v, in the files %v and once in %v", r.Detached, files, kept)
	}

	c.Join("n2", "--replace", "n1")
	c.WaitStatus("the replacement to wait", func(s client.Status) bool { return namesProblem(s, "only n1 has the detached segments") })
	for _, path := range detached() {
		harness.Must(t, os.Rename(path, filepath.Join(t.TempDir(), "cold")))
	}
	m.Process().Wait()
	c.Forget(m)
	waitOnlyVoters(c)
}

func TestADeadMemberKeepsItsSeatWhileItMayHaveTheOnlyDetachedSegments(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	operator, ctx := c.Client(), t.Context()
	history := recordHistory(c, "orders", 1<<20)
	c.Intact(history)
	id := history.Recording
	succeeds(operator.DetachSegments(ctx, id, history.End()/2))(t)
	holder := c.Others(c.Leader())[0]
	for _, other := range c.Others(holder) {
		harness.Must(t, os.RemoveAll(recordingFolder(other, id, "detached")))
	}
	holder.Kill()

	advice := holder.Name + " does not answer, and may be the only member with the detached segments"
	wantRefusal(t, c.Run("", "member", "remove", holder.Name), advice)
	c.Join("n4", "--replace", holder.Name)
	c.WaitStatus("the newcomer to vote, and the holder to keep its seat", func(s client.Status) bool {
		return namesProblem(s, advice) && s.CanLose == 1 && seatOf(s, holder).Role == client.RoleLearner
	})

	holder.Start()
	c.WaitStatus("the holder to answer", func(s client.Status) bool { return namesProblem(s, "only "+holder.Name+" has") })
	succeeds(operator.AttachSegments(ctx, id, nil))(t)
	holder.Process().Wait()
	c.Forget(holder)
	waitOnlyVoters(c)
	c.Intact(history)
}

func TestAWipedMemberRejoinsAlthoughNobodyHasTheDetachedSegments(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	history := recordHistory(c, "orders", 1<<20)
	c.Intact(history)
	succeeds(c.Client().DetachSegments(t.Context(), history.Recording, history.End()/2))(t)
	for _, m := range c.Members {
		harness.Must(t, os.RemoveAll(recordingFolder(m, history.Recording, "detached")))
	}
	wiped := c.Others(c.Leader())[0]
	wiped.Kill()
	wiped.Wipe()
	wiped.Start()
	c.WaitHealthy()
}

func TestADetachThatCannotMoveItsFilesSaysSo(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	history := recordHistory(c, "orders", 256<<10)
	c.Intact(history)
	odd := c.Leader()
	harness.Must(t, os.WriteFile(recordingFolder(odd, history.Recording, "detached"), nil, 0o600))
	detach := []string{"segments", "detach", "orders", fmt.Sprint(history.End())}
	c.MakeLeader(odd)
	wantRefusal(t, c.Run("", detach...), odd.Name+" cannot move segments")
	c.MakeLeader(c.Others(odd)[0])
	c.MustRun("", detach...)
	c.WaitStatus("the follower to say so", func(s client.Status) bool {
		return s.Health == client.Degraded && namesProblem(s, odd.Name+" cannot delete purged files, or move detached ones")
	})
}

func TestRetentionWaitsForWhatIsStillNeeded(t *testing.T) {
	t.Parallel()
	source := harness.New(t, harness.Options{Members: 1})
	operator, ctx := source.Client(), source.Context()
	// Retention works through the recordings in order, so the last one shows that it has had its turn.
	var limited []*harness.Producer
	for _, channel := range []string{"awaited", "saved", "copied", "unneeded"} {
		limited = append(limited, source.Producer(source.Record(channel, client.StartOptions{SegmentSize: smallSegment}), harness.Load{Size: 1000}).Send(1))
	}
	source.MustRun("", "replay", "awaited", "--to", "audit")
	state, saving := io.Pipe()
	saved := make(chan error, 1)
	go func() {
		saved <- failure(operator.SaveSnapshot(ctx, limited[1].Recording, "book", client.Cursor{Position: 1}, state))
	}()
	succeeds(io.WriteString(saving, "state"))(t)
	backup := harness.New(t, harness.Options{Members: 1})
	backup.MustRun("", "replicate", "copied", "--source", source.Members[0].Address, "--follow")
	awaitCopy(t, backup.Client(), 1, "the copy", func(r client.Recording) bool { return r.End == 1 })
	backup.Members[0].Stop()
	if holds := source.MustRun("", "hold", "list", "copied"); !strings.Contains(holds, "replication/") || !strings.Contains(holds, "lapses") {
		t.Errorf("the source lists %s", holds)
	}

	for _, p := range limited {
		succeeds(operator.SetRetention(ctx, p.Send(400).Recording, client.Retention{MaxBytes: 128 << 10}))(t)
	}
	awaitStart(t, operator, limited[3].Recording, 1)
	source.Intact(limited[0])
	source.Intact(limited[1])
	source.Intact(limited[2])

	harness.Must(t, errors.Join(saving.Close(), <-saved))
	source.MustRun("", "receive", "audit")
	backup.Members[0].Start()
	awaitCopy(t, backup.Client(), 1, "the rest of the copy", func(r client.Recording) bool { return r.End == 401 })
	awaitStart(t, operator, limited[0].Recording, 1)
	awaitStart(t, operator, limited[2].Recording, 1)
	backup.MustRun("", "replication", "stop", "copied")
	awaitCopy(t, operator, limited[2].Recording, "the lease to end", func(r client.Recording) bool { return r.Leases == nil })
}

func TestALeaseLapsesAndTheBackupSaysWhatItMisses(t *testing.T) {
	t.Parallel()
	source := harness.New(t, harness.Options{Members: 1, Flags: []string{"--replication-lease", "2s"}})
	backup := harness.New(t, harness.Options{Members: 1})
	replicate := []string{"replicate", "orders", "--source", source.Members[0].Address, "--follow", "--through-stops"}
	source.MustRun("monday\n", "record", "orders")
	backup.MustRun("", replicate...)
	source.MustRun("", "stop", "orders")
	tuesday := source.Producer(source.Record("orders", client.StartOptions{SegmentSize: smallSegment}), harness.Load{Size: 1000}).Send(1)
	backup.WaitStatus("the new day to be missed", func(s client.Status) bool {
		return s.Health == client.Degraded && namesProblem(s, "has gone on in recording 2")
	})
	awaitMetric(t, `replications{state="held_up"}`, 1, 1, backup.Members[0])
	backup.MustRun("", "replication", "stop", "1")
	backup.MustRun("", replicate...)
	awaitCopy(t, backup.Client(), 2, "the new day", func(r client.Recording) bool { return r.End == 1 })
	backup.WaitHealthy()

	backup.Members[0].Stop()
	succeeds(source.Client().SetRetention(t.Context(), tuesday.Send(400).Recording, client.Retention{MaxBytes: 128 << 10}))(t)
	awaitStart(t, source.Client(), tuesday.Recording, 2)
	backup.Members[0].Start()
	backup.WaitStatus("the failure", func(s client.Status) bool { return s.Health == client.Degraded && namesProblem(s, "has failed") })
	awaitMetric(t, `replications{state="failed"}`, 1, 1, backup.Members[0])
}

func TestAnAgeLimitExpiresQuietAndStoppedRecordings(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	operator, ctx := c.Client(), t.Context()
	var all []*harness.Producer
	for _, channel := range []string{"quiet", "stopped", "trickling"} {
		all = append(all, c.Producer(c.Record(channel, client.StartOptions{}), harness.Load{Rate: 20}).Send(5))
	}
	c.MustRun("", "stop", "stopped")
	trickling := all[2].Start()
	tail := c.Follow(trickling.Recording, nil)
	harness.WaitFor(t, "the reader to begin", func() bool { return tail.Position() > 0 })
	for _, p := range all {
		succeeds(operator.SetRetention(ctx, p.Recording, client.Retention{MaxAge: 2 * time.Second}))(t)
	}
	for _, p := range all {
		awaitStart(t, operator, p.Recording, 5)
	}
	trickling.Stop()
	tail.Saw(trickling)

	// An emptied recording goes on where it was, on every member and through a failover.
	succeeds(operator.SetRetention(ctx, all[0].Recording, client.Retention{}))(t)
	c.Leader().Kill()
	all[0].Send(1)
	for _, m := range c.Awake() {
		if got := replayed(t, operator, all[0].Recording, client.ReplayOptions{Member: m.Name}); len(got) != 1 || all[0].End() != 6 {
			t.Errorf("%s has %d messages, up to %d", m.Name, len(got), all[0].End())
		}
		harness.WaitFor(t, "the stopped recording's files to go", func() bool { return len(m.Segments(all[1].Recording)) == 0 })
	}
}
