package tests

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// sameCopy compares positions, times, producers and payloads, in each member of the copy's cluster.
func sameCopy(t *testing.T, source *harness.Cluster, original client.RecordingID, backup *harness.Cluster, id client.RecordingID) {
	t.Helper()
	want := source.MustRun("", "replay", fmt.Sprint(original), "--json")
	for _, m := range backup.Awake() {
		if got := backup.MustRun("", "replay", fmt.Sprint(id), "--json", "--member", m.Name); got != want {
			t.Fatalf("the copy on %s has %d messages that are not the source's %d", m.Name, strings.Count(got, "\n"), strings.Count(want, "\n"))
		}
	}
}

func awaitCopy(t *testing.T, c *client.Client, id client.RecordingID, what string, condition func(client.Recording) bool) (r client.Recording) {
	t.Helper()
	harness.Eventually(t, what, func() (err error) {
		if r, err = c.Describe(t.Context(), id); err == nil && !condition(r) {
			err = fmt.Errorf("it is %+v, %+v", r, r.Replication)
		}
		return err
	})
	return r
}

func inState(state client.ReplicationState) func(client.Recording) bool {
	return func(r client.Recording) bool { return r.Replication.State == state }
}

func kindsAfter(t *testing.T, c *client.Client, after client.EventNumber, last client.EventKind) (kinds string) {
	t.Helper()
	for events := succeeds(c.Events(t.Context(), client.EventOptions{After: &after}))(t); !strings.HasSuffix(kinds, string(last)); {
		kinds += " " + string(succeeds(events.Next(t.Context()))(t).Kind)
	}
	return kinds[1:]
}

func TestFollowingCopyStaysExactWhileBothLeadersAreKilled(t *testing.T) {
	t.Parallel()
	source, backup, ctx := harness.New(t, harness.Options{}), harness.New(t, harness.Options{}), t.Context()
	original := source.Record("orders", client.StartOptions{SegmentSize: smallSegment})
	p := source.Producer(original, harness.Load{Size: 300}).Send(500)
	p.Start()
	operator := backup.Client()
	// The one address that it is given is the first to die.
	id := succeeds(operator.Replicate(ctx, client.ReplicateOptions{Source: []string{source.Leader().Address}, Channel: "orders", Follow: true}))(t).ID
	awaitCopy(t, operator, id, "the copy to go live", func(r client.Recording) bool { return r.Replication.Live })
	isRefused(operator.Publisher(ctx, id, client.PublisherOptions{}))(t, client.ErrConflict, "being replicated")

	rounds := 3
	if harness.Long() {
		rounds = 30
	}
	for round := range rounds {
		victims := [][]*harness.Member{{source.Leader(), backup.Leader()}, {source.Leader()}, {backup.Leader()}}[round%3]
		harness.Kill(victims...)
		p.WaitMore(50)
		reached := succeeds(source.Client().Describe(ctx, original))(t).End
		awaitCopy(t, operator, id, "the copy to carry on", func(r client.Recording) bool { return r.End > reached })
		harness.Start(victims...)
		source.WaitHealthy()
		backup.WaitHealthy()
	}
	harness.Kill(backup.Members...)
	harness.Start(backup.Members...)
	p.Stop()
	end := source.Intact(p)
	awaitCopy(t, operator, id, "the copy to catch up", func(r client.Recording) bool { return r.End == end })
	harness.WaitFor(t, "a follower's status to show no lag", func() bool {
		status, err := backup.Others(backup.Leader())[0].Status()
		return err == nil && status.Recordings[0].Replication.Lag != nil && *status.Recordings[0].Replication.Lag == 0
	})
	succeeds(source.Client().Stop(ctx, original))(t)
	awaitCopy(t, operator, id, "the copy to stop with its source", inState(catalog.ReplicationSynced))
	sameCopy(t, source, original, backup, id)
	backup.SameSegments(id)
	if got := kindsAfter(t, operator, 0, catalog.EventReplicationEnded); got != "started replication_started replication_live stopped replication_synced replication_ended" {
		t.Errorf("the events were %s", got)
	}
}

func TestBackupCarriesOnNoticesAChangedHistoryAndRestores(t *testing.T) {
	t.Parallel()
	source, backup, ctx := harness.New(t, harness.Options{Members: 1}), harness.New(t, harness.Options{Members: 1}), t.Context()
	there, here := source.Client(), backup.Client()
	replicate := func(to, from *harness.Cluster, flags ...string) (r client.Recording) {
		t.Helper()
		out := to.MustRun("", slices.Concat([]string{"replicate", "orders", "--json", "--source", from.Addresses()[0]}, flags)...)
		harness.Must(t, json.Unmarshal([]byte(out), &r))
		return r
	}
	options := client.ReplicateOptions{Source: source.Addresses(), Channel: "orders"}
	source.MustRun("a\nb\nc\nd\n", "record", "orders", "--producer", "gateway", "--stream", "7")
	if r := replicate(backup, source, "--stop-at", "2"); r.End != 2 || r.Stream != 7 || r.State != client.RecordingStopped {
		t.Fatalf("a copy up to the middle of a batch is %+v", r)
	}
	for range 2 {
		if r := replicate(backup, source); r.ID != 1 || r.End != 4 {
			t.Fatalf("asking again gave %+v", r)
		}
	}
	sameCopy(t, source, 1, backup, 1)

	// The source is truncated under a live copy, and written again to the same length.
	replicate(backup, source, "--follow", "--through-stops")
	awaitCopy(t, here, 1, "the copy to go live", func(r client.Recording) bool { return r.Replication.Live })
	succeeds(there.Stop(ctx, 1))(t)
	succeeds(there.Truncate(ctx, 1, 3))(t)
	succeeds(there.Extend(ctx, 1))(t)
	source.MustRun("D\n", "record", "orders", "--producer", "gateway", "--stream", "7")
	if r := awaitCopy(t, here, 1, "the copy to fail", inState(catalog.ReplicationFailed)); r.End != 4 || backup.MustRun("", "replay", "1") != "a\nb\nc\nd\n" {
		t.Fatalf("the failed copy is %+v", r)
	}
	if out := backup.Run("", "status"); out.Code != 1 || !strings.Contains(out.Stdout, "history has changed") || !strings.Contains(out.Stdout, "from position 3 on") {
		t.Errorf("status gave %+v", out)
	}
	isRefused(here.Replicate(ctx, options))(t, client.ErrConflict, "history has changed")
	backup.MustRun("", "replication", "stop", "orders")
	if problems := backup.WaitHealthy().Problems; len(problems) > 0 {
		t.Errorf("status still has %q", problems)
	}
	succeeds(here.Truncate(ctx, 1, 3))(t)
	replicate(backup, source)
	sameCopy(t, source, 1, backup, 1)

	// Restoring goes into the original if that is still there, and never onto other messages.
	succeeds(there.Stop(ctx, 1))(t)
	succeeds(there.Truncate(ctx, 1, 1))(t)
	succeeds(there.Extend(ctx, 1))(t)
	source.MustRun("b\n", "record", "orders", "--stream", "7")
	back := client.ReplicateOptions{Source: backup.Addresses(), Recording: 1}
	isRefused(there.Replicate(ctx, back))(t, client.ErrConflict, "is active")
	succeeds(there.Stop(ctx, 1))(t)
	isRefused(there.Replicate(ctx, back))(t, client.ErrConflict, "differs")
	succeeds(there.Truncate(ctx, 1, 1))(t)
	sameCopy(t, backup, 1, source, replicate(source, backup).ID)
	harness.Must(t, there.Purge(ctx, 1))
	sameCopy(t, backup, 1, source, replicate(source, backup).ID)
	succeeds(there.Extend(ctx, 2))(t)
	source.MustRun("a\nb\nc\nD\ne\n", "record", "orders", "--producer", "gateway", "--resume", "--stream", "7")
	if got := source.MustRun("", "replay", "orders"); got != "a\nb\nc\nD\ne\n" {
		t.Errorf("resuming on the restored recording left %q", got)
	}
}

func TestReplicationRefusalsAndASourceThatIsAway(t *testing.T) {
	t.Parallel()
	source, backup, ctx := harness.New(t, harness.Options{Members: 1}), harness.New(t, harness.Options{Members: 1}), t.Context()
	there, here, at := source.Client(), backup.Client(), source.Addresses()
	original := source.Record("orders", client.StartOptions{SegmentSize: smallSegment})
	p := source.Producer(original, harness.Load{Size: 1000}).Send(200)
	start := succeeds(there.PurgeSegments(ctx, original, 100))(t).Start
	refused := func(options client.ReplicateOptions) (client.Recording, error) { return here.Replicate(ctx, options) }
	isRefused(refused(client.ReplicateOptions{Source: at, Channel: "quotes"}))(t, client.ErrNotFound, "the source: ")
	isRefused(refused(client.ReplicateOptions{Source: at}))(t, client.ErrInvalid, "id or its channel")
	isRefused(refused(client.ReplicateOptions{Source: []string{"nowhere"}, Recording: 1}))(t, client.ErrInvalid, "HOST:PORT")
	isRefused(refused(client.ReplicateOptions{Source: []string{"unix:" + t.TempDir() + "/socket"}, Recording: 1}))(t, client.ErrInvalid, "Unix socket")
	isRefused(refused(client.ReplicateOptions{Source: backup.Addresses(), Recording: 1}))(t, client.ErrInvalid, "same cluster")
	isRefused(refused(client.ReplicateOptions{Source: at, Recording: 1, Until: new(client.Position(201))}))(t, client.ErrOutOfRange, "to 200")
	isRefused(refused(client.ReplicateOptions{Source: at, Recording: 1, Into: 9}))(t, client.ErrNotFound, "recording 9")
	isRefused(backup.ClientWithTimeout(time.Second).Replicate(ctx, client.ReplicateOptions{Source: []string{source.FreeAddress()}, Recording: 1}))(
		t, client.ErrUnavailable, "")
	if listed := succeeds(here.List(ctx, client.Filter{}))(t); len(listed) > 0 {
		t.Fatalf("refusals left %+v", listed)
	}

	options := client.ReplicateOptions{Source: at, Recording: original, Follow: true}
	id := succeeds(here.Replicate(ctx, options))(t).ID
	awaitCopy(t, here, id, "the copy", func(r client.Recording) bool { return r.Start == start && r.End == 200 })
	source.Members[0].Kill()
	awaitCopy(t, here, id, "the copy to miss its source", func(r client.Recording) bool { return strings.Contains(r.Replication.Problem, "the source: ") })
	source.Members[0].Start()
	p.Send(10)
	// A copy up to now joins the one that follows, and leaves it running.
	if r := succeeds(here.Replicate(ctx, client.ReplicateOptions{Source: at, Recording: original}))(t); r.ID != id || r.End != 210 || r.State != client.RecordingActive {
		t.Fatalf("got %+v", r)
	}
	sameCopy(t, source, original, backup, id)

	succeeds(here.StopReplication(ctx, id))(t)
	if copies := succeeds(here.Replications(ctx))(t); len(copies) != 1 || copies[0].Replication.State != catalog.ReplicationStopped {
		t.Fatalf("the replications are %+v", copies)
	}
	p.Send(200)
	succeeds(there.PurgeSegments(ctx, original, 400))(t)
	isRefused(refused(options))(t, client.ErrPurged, "--new")
	options.New, options.Follow = true, false
	sameCopy(t, source, original, backup, succeeds(here.Replicate(ctx, options))(t).ID)
}
