package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
)

// cursorAt reads up to a position.
func (s site) cursorAt(id client.RecordingID, position client.Position) *client.Cursor {
	s.t.Helper()
	reader, err := s.client.Replay(s.ctx, id, client.ReplayOptions{})
	s.ok(err)
	defer reader.Close()
	for range position {
		_, err := reader.Next(s.ctx)
		s.ok(err)
	}
	return new(reader.Cursor())
}

func (s site) truncate(id client.RecordingID, at client.Position) {
	s.t.Helper()
	s.change(s.client.Stop(s.ctx, id))
	s.change(s.client.Truncate(s.ctx, id, at))
}

func (s site) wantCut(id client.RecordingID, from *client.Cursor, at client.Position) {
	s.t.Helper()
	_, err := s.client.Replay(s.ctx, id, client.ReplayOptions{From: from})
	s.refuses("a reader beyond the cut", err, client.ErrTruncated, fmt.Sprint("truncated at position ", at))
}

func TestAStandbySendsAReaderBackToTheDeepestTruncation(t *testing.T) {
	t.Parallel()
	primary, standby := newPair(t, 1, 0)
	id := primary.start("orders").ID
	primary.ok(primary.fill(id, 10))
	primary.change(primary.client.Stop(primary.ctx, id))
	primary.change(primary.client.Extend(primary.ctx, id)) // so that the reader's span begins after both cuts' positions
	primary.ok(primary.fill(id, 10))
	beyond := primary.cursorAt(id, 15)
	for _, at := range []client.Position{8, 4} {
		standby.awaitEqual(primary)
		primary.truncate(id, at)
	}
	standby.awaitEqual(primary)
	primary.wantCut(id, beyond, 4)
	standby.wantCut(id, beyond, 4)
}

// newPairWhosePrimaryKeepsItsFiles gives each site a cold store, and then takes the primary's away.
func newPairWhosePrimaryKeepsItsFiles(t *testing.T) (primary, standby site) {
	primarysStore := t.TempDir()
	primary = newSite(t, clustertest.Options{Members: 1, ColdStore: "file://" + primarysStore})
	standby = newSite(t, clustertest.Options{Members: 1, ColdStore: "file://" + t.TempDir()})
	standby.follow(primary, 0)
	_, err := primary.client.Backup(primary.ctx, nil)
	primary.ok(err)
	primary.ok(os.Rename(primarysStore, filepath.Join(t.TempDir(), "away")))
	return primary, standby
}

// leaveToColdStore makes a backup, and waits until a recording's limits have taken its files below a position.
func (s site) leaveToColdStore(id client.RecordingID, below client.Position) {
	s.t.Helper()
	_, err := s.client.Backup(s.ctx, nil)
	s.ok(err)
	s.await("the files to go", func() bool { return s.change(s.client.Describe(s.ctx, id)).LocalFrom == below })
}

func TestATruncationInAStandbysColdPartIsNoDeeperThanTheSources(t *testing.T) {
	t.Parallel()
	primary, standby := newPairWhosePrimaryKeepsItsFiles(t) // and so can still truncate
	id := primary.start("orders").ID
	primary.ok(primary.fill(id, 20))
	within, beyond := primary.cursorAt(id, 5), primary.cursorAt(id, 15)
	primary.change(primary.client.SetRetention(primary.ctx, id, client.Retention{LocalAge: time.Millisecond}))
	primary.change(primary.client.Stop(primary.ctx, id))
	standby.awaitEqual(primary)
	standby.leaveToColdStore(id, 20)

	primary.truncate(id, 10)
	standby.awaitEqual(primary)
	standby.wantCut(id, beyond, 10)
	reader, err := standby.client.Replay(standby.ctx, id, client.ReplayOptions{From: within})
	standby.ok(err)
	reader.Close()
}

func (s site) segmentStarts(id client.RecordingID) (starts []client.Position) {
	s.t.Helper()
	segments, err := s.client.Segments(s.ctx, id)
	s.ok(err)
	for _, segment := range segments {
		starts = append(starts, segment.First)
	}
	return starts
}

// Otherwise the former primary could not follow a purge up to a place where only the promoted site has begun a segment.
func TestAStandbyThatLeavesFilesToItsColdStoreKeepsItsSourcesSegments(t *testing.T) {
	t.Parallel()
	primary, standby := newPairWhosePrimaryKeepsItsFiles(t)
	active, stopped := primary.start("quotes").ID, primary.start("orders").ID
	both := []client.RecordingID{active, stopped}
	for _, id := range both {
		primary.ok(primary.fill(id, 10))
		primary.change(primary.client.SetRetention(primary.ctx, id, client.Retention{LocalAge: time.Millisecond}))
	}
	primary.change(primary.client.Stop(primary.ctx, stopped))
	standby.awaitEqual(primary)
	standby.leaveToColdStore(stopped, 10)

	primary.change(primary.client.Extend(primary.ctx, stopped))
	for _, id := range both {
		primary.change(primary.client.SetRetention(primary.ctx, id, client.Retention{}))
		primary.ok(primary.fill(id, 10))
		standby.awaitEqual(primary)
		standby.want("the segments", fmt.Sprint(standby.segmentStarts(id)), fmt.Sprint(primary.segmentStarts(id)))
	}
}

func TestAStandbyForgetsWhereItEndedASegmentOnceThatIsTruncated(t *testing.T) {
	t.Parallel()
	primary, standby := newPairWhosePrimaryKeepsItsFiles(t)
	id := primary.start("orders").ID
	primary.ok(primary.fill(id, 10))
	primary.change(primary.client.SetRetention(primary.ctx, id, client.Retention{LocalAge: time.Millisecond}))
	primary.change(primary.client.Stop(primary.ctx, id))
	standby.awaitEqual(primary)
	standby.leaveToColdStore(id, 10)

	primary.change(primary.client.SetRetention(primary.ctx, id, client.Retention{}))
	primary.truncate(id, 0)
	primary.change(primary.client.Extend(primary.ctx, id))
	for range 2 {
		primary.ok(primary.fill(id, 10))
		standby.awaitEqual(primary)
	}
	standby.want("the segments", fmt.Sprint(standby.segmentStarts(id)), fmt.Sprint(primary.segmentStarts(id)))
}

// Both sites have the same producer state in their catalogs then, and differ only in the position that it is as of.
func TestAProducersNumbersSurviveARecopyFromASiteThatHadThemFromThisOne(t *testing.T) {
	t.Parallel()
	a := newSite(t, clustertest.Options{Members: 1, ColdStore: "file://" + t.TempDir()})
	b := newSite(t, clustertest.Options{Members: 1, ColdStore: "file://" + t.TempDir()})
	ctx, id := a.ctx, a.start("orders").ID
	a.ok(a.fill(id, 6))
	a.change(a.client.SetRetention(ctx, id, client.Retention{LocalAge: time.Millisecond}))
	a.change(a.client.Stop(ctx, id))
	_, err := a.client.Backup(ctx, nil)
	a.ok(err)
	a.await("the files to go", func() bool { return a.change(a.client.Describe(ctx, id)).LocalFrom == 6 })
	a.change(a.client.SetRetention(ctx, id, client.Retention{}))
	switchTo := func(next, former site) {
		next.awaitEqual(former)
		_, err := next.client.Promote(ctx)
		next.ok(err)
		former.awaitRole(client.SiteStandby)
	}

	b.follow(a, 0)
	switchTo(b, a)
	b.truncate(id, 5)
	switchTo(a, b)
	a.change(a.client.Extend(ctx, id))
	a.days = []client.RecordingID{id}
	a.want("the producer's next number", fmt.Sprint(a.nextNumberOf("filler")), "5")
}
