package tests

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestAPurgeOfSegmentsIsJudgedAfterATruncationThatCameFirst(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	operator, ctx := c.Client(), t.Context()
	for round := range 20 {
		history := recordHistory(c, fmt.Sprint("orders", round), 640<<10) // several segments, so a purge raises the start
		id := history.Recording
		end := succeeds(operator.Stop(ctx, id))(t).End
		purged := make(chan error, 1)
		go func() { purged <- failure(operator.PurgeSegments(ctx, id, end)) }()
		truncated, err := operator.Truncate(ctx, id, end-1)
		truncatedFirst := err == nil && truncated.Start == 0
		if err := <-purged; truncatedFirst && !errors.Is(err, client.ErrOutOfRange) {
			t.Fatalf("a purge up to %d, after a truncation to %d, gave %v", end, end-1, err)
		}
	}
}

func TestSegmentsComeBackFromOneMembersStagingFolder(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	operator, ctx := c.Client(), t.Context()
	id, other := c.Record("orders", client.StartOptions{SegmentSize: smallSegment}), c.Record("quotes", client.StartOptions{SegmentSize: smallSegment})
	p := c.Producer(id, harness.Load{Size: 1000}).Send(400)
	c.Producer(other, harness.Load{Size: 1000}).Send(100)
	c.SameSegments(id)
	c.SameSegments(other)
	holder := c.Others(c.Leader())[0]
	away := c.Others(c.Leader(), holder)[0]
	segments := succeeds(operator.Segments(ctx, id))(t)
	var names []string
	var saved [][]byte
	for _, path := range holder.Segments(id)[:3] {
		names, saved = append(names, filepath.Base(path)), append(saved, succeeds(os.ReadFile(path))(t))
	}
	start := succeeds(operator.PurgeSegments(ctx, id, segments[3].First))(t).Start
	for _, m := range c.Members {
		harness.WaitFor(t, m.Name+" to delete the segments", func() bool { return filepath.Base(m.Segments(id)[0]) > names[2] })
	}
	away.Kill()
	p.Start()

	refused := func(kind fault.Code, words string) {
		t.Helper()
		isRefused(operator.AttachSegments(ctx, id, nil))(t, kind, words)
		if now := succeeds(operator.Describe(ctx, id))(t); now.Start != start || now.DetachedFrom != start {
			t.Fatalf("a refused attach left %+v", now)
		}
	}
	place := func(i int, content []byte) {
		harness.Must(t, os.MkdirAll(recordingFolder(holder, id, "staging"), 0o750))
		harness.Must(t, os.WriteFile(recordingFolder(holder, id, "staging", names[i]), content, 0o600))
	}
	refused(client.ErrNotFound, "missing")
	place(0, saved[0])
	place(2, saved[2])
	refused(client.ErrNotFound, "missing")
	flipped := slices.Clone(saved[1])
	flipped[len(flipped)/2] ^= 1
	for _, damaged := range [][]byte{flipped, saved[1][:len(saved[1])-1], {}, []byte("not a segment")} {
		place(1, damaged)
		refused(client.ErrDamaged, names[1]+" is damaged")
	}
	place(1, saved[1])
	place(0, succeeds(os.ReadFile(holder.Segments(other)[0]))(t))
	refused(client.ErrConflict, names[0]+" is foreign")
	isRefused(operator.AttachSegments(ctx, id, &start))(t, client.ErrOutOfRange, "not below the start")

	if got := succeeds(operator.AttachSegments(ctx, id, new(segments[2].First+1)))(t); got.Start != segments[2].First {
		t.Fatalf("attaching one segment gave %+v", got)
	}
	place(0, saved[0])
	if got := succeeds(operator.AttachSegments(ctx, id, nil))(t); got.Start != 0 {
		t.Fatalf("attaching the rest gave %+v", got)
	}
	if left := succeeds(os.ReadDir(recordingFolder(holder, id, "staging")))(t); len(left) != 3 {
		t.Errorf("the staging folder now holds %v", left)
	}
	p.WaitMore(10)
	p.Stop()

	// The files were synced on the majority, and so outlast the member that they came from.
	holder.Kill()
	away.Start()
	c.Intact(p)
	holder.Start()
	c.WaitHealthy()
	c.Intact(p)
	c.SameSegments(id)
}

// Both recordings get the same span id at a failover, and a member misses every step after it.
func TestMigrationKeepsHistoriesApart(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	operator, ctx := c.Client(), t.Context()
	options := client.StartOptions{SegmentSize: smallSegment}
	front, middle, back := c.Record("front", options), c.Record("middle", options), c.Record("back", options)
	c.MakeLeader(c.Others(c.Leader())[0])
	c.Producer(front, harness.Load{}).Send(1)
	succeeds(operator.Stop(ctx, front))(t)
	succeeds(operator.Extend(ctx, front))(t)
	all := map[client.RecordingID][]stored{}
	for _, id := range []client.RecordingID{front, middle, back} {
		c.Producer(id, harness.Load{Size: 900 + 100*int(id)}).Send(400)
		all[id] = replayed(t, operator, id, client.ReplayOptions{})
	}
	isRefused(operator.MigrateSegments(ctx, front, middle))(t, client.ErrConflict, "is active")
	isRefused(operator.Truncate(ctx, front, 1))(t, client.ErrConflict, "is active")
	isRefused(0, operator.Purge(ctx, front))(t, client.ErrConflict, "is active")
	for id := range all {
		succeeds(operator.Stop(ctx, id))(t)
	}
	c.WaitHealthy()
	away := c.Others(c.Leader())[0]
	away.Kill()

	low := succeeds(operator.PurgeSegments(ctx, middle, 150))(t).Start
	high := succeeds(operator.PurgeSegments(ctx, back, 300))(t).Start
	earlier := succeeds(operator.Replay(ctx, middle, client.ReplayOptions{From: &client.Cursor{Position: high + 5}}))(t)
	earlier.Close()
	isRefused(operator.Truncate(ctx, middle, 401))(t, client.ErrOutOfRange, "outside")
	succeeds(operator.Truncate(ctx, middle, high))(t)
	succeeds(operator.Truncate(ctx, front, low+1))(t)
	isRefused(operator.MigrateSegments(ctx, front, middle))(t, client.ErrConflict, "gap")
	isRefused(operator.MigrateSegments(ctx, middle, middle))(t, client.ErrInvalid, "itself")
	succeeds(operator.Truncate(ctx, front, low))(t)
	want := slices.Concat(replayed(t, operator, front, client.ReplayOptions{}), all[middle][low:high], all[back][high:])

	succeeds(operator.MigrateSegments(ctx, back, middle))(t)
	succeeds(operator.Extend(ctx, middle))(t)
	succeeds(operator.MigrateSegments(ctx, front, middle))(t)
	isRefused(operator.Replay(ctx, middle, client.ReplayOptions{From: new(earlier.Cursor())}))(t, client.ErrTruncated, "truncated")
	isRefused(operator.MigrateSegments(ctx, back, middle))(t, client.ErrConflict, "empty")
	harness.Must(t, operator.Purge(ctx, front))

	away.Start()
	c.WaitHealthy()
	for _, m := range c.Members {
		if got := replayed(t, operator, middle, client.ReplayOptions{Member: m.Name}); !slices.Equal(got, want) {
			t.Fatalf("%s has %d messages, and not the %d that were joined", m.Name, len(got), len(want))
		}
	}
	c.SameSegments(middle)
}
