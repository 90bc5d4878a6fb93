package tests

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// With these, syncing all of a backlog takes twice the impatient client's timeout, and several turns.
const (
	backlogSegments  = 100
	slowSegmentSync  = 100 * time.Millisecond
	impatientTimeout = 5 * time.Second
)

// slowMember runs in this process, so that it can be slow at syncing the first recording's segments.
type slowMember struct {
	vfs.FS
	*harness.Member
	slow atomic.Bool
	stop func()
}

type slowSegment struct{ vfs.File }

func (slowSegment) Sync() error {
	time.Sleep(slowSegmentSync) // in place of the real one, whose time would vary
	return nil
}

func (m *slowMember) OpenFile(name string, flag int) (vfs.File, error) {
	file, err := m.FS.OpenFile(name, flag)
	if err == nil && m.slow.Load() && strings.Contains(name, "/recordings/1/") && strings.HasSuffix(name, ".seg") {
		return slowSegment{file}, nil
	}
	return file, err
}

// slowCluster has a recording "bulk", whose segments are slow to sync, and counts the epochs that begin.
type slowCluster struct {
	*harness.Cluster
	t       *testing.T
	members []*slowMember // the leader first
	epochs  atomic.Int32
	bulk    client.RecordingID
}

func newSlowCluster(t *testing.T) *slowCluster {
	c := &slowCluster{Cluster: harness.New(t, harness.Options{Unstarted: true}), t: t}
	var peers []cluster.Peer
	for _, m := range c.Members {
		peers = append(peers, cluster.Peer{Name: m.Name, Address: m.Listen})
	}
	for _, m := range c.Members {
		c.members = append(c.members, c.run(m, peers))
	}
	c.waitHealthy()
	succeeds(c.Client().TransferLeader(c.Context(), c.members[0].Name))(t)
	c.waitHealthy()
	c.bulk = c.Record("bulk", client.StartOptions{SegmentSize: 64 << 10})
	c.epochs.Store(0)
	return c
}

// waitHealthy stands in for the harness's, which asks only members that are processes.
func (c *slowCluster) waitHealthy() {
	operator := c.Client()
	harness.WaitFor(c.t, "a healthy cluster", func() bool {
		status, err := operator.Status(c.Context())
		return err == nil && status.Health == client.Healthy && len(status.Members) == len(c.members)
	})
}

func (c *slowCluster) run(seat *harness.Member, peers []cluster.Peer) *slowMember {
	m := &slowMember{FS: vfs.OS(), Member: seat}
	config := cluster.DefaultConfig()
	config.Name, config.Listen, config.Peers = m.Name, m.Listen, peers
	config.DataDir, config.RunDir, config.DiskReserve = m.DataDir, m.RunDir, 1<<20
	config.ElectionTimeout = 2 * time.Second // the other tests must not cause an election here
	config.Env.FS = m
	config.Log = zerolog.New(c.t.Output()).Level(zerolog.InfoLevel).
		Hook(zerolog.HookFunc(func(_ *zerolog.Event, _ zerolog.Level, message string) {
			if message == "leading" {
				c.epochs.Add(1)
			}
		}))
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- cluster.Run(ctx, config) }()
	m.stop = sync.OnceFunc(func() {
		m.slow.Store(false)
		cancel()
		harness.Must(c.t, <-ended)
	})
	c.t.Cleanup(m.stop)
	return m
}

// fallBehind fills the recording, and leaves some members with most of it to sync.
func (c *slowCluster) fallBehind(members ...*slowMember) (end client.Position) {
	for _, m := range members {
		m.slow.Store(true)
	}
	return c.Producer(c.bulk, harness.Load{Size: 33_000}).Send(backlogSegments).End()
}

func (c *slowCluster) expectOneEpoch() {
	c.t.Helper()
	if epochs := c.epochs.Load(); epochs != 0 {
		c.t.Errorf("%d more epochs began", epochs)
	}
}

func TestALongStopEndsNoEpochAndHoldsUpNobody(t *testing.T) {
	t.Parallel()
	c := newSlowCluster(t)
	end := c.fallBehind(c.members...)
	impatient := c.ClientWithTimeout(impatientTimeout)
	var stops sync.WaitGroup
	stops.Go(func() {
		if stopped, err := impatient.Stop(c.Context(), c.bulk); err != nil || stopped.End != end {
			t.Errorf("the client's stop returned %+v and %v", stopped, err)
		}
	})
	stops.Go(func() {
		answer, err := webTry(http.MethodPost, c.members[1].Listen, fmt.Sprintf("/v1/recordings/%d/stop", c.bulk), "{}")
		if err != nil || answer.status != http.StatusOK || !strings.Contains(answer.body, `"stopped"`) {
			t.Errorf("a stop over HTTP got %+v and %v", answer, err)
		}
	})
	defer stops.Wait()

	other := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Send(100)
	succeeds(impatient.Stop(c.Context(), other.Recording))(t)
	if state := succeeds(impatient.Describe(c.Context(), c.bulk))(t).State; state == client.RecordingStopped {
		t.Error("the other recording had to wait for the long stop")
	}
	stops.Wait()
	c.expectOneEpoch()
}

func TestAnExtendOutlastsItsTimeoutWhileAMemberSyncs(t *testing.T) {
	t.Parallel()
	c := newSlowCluster(t)
	c.fallBehind(c.members[1])
	succeeds(c.Client().Stop(c.Context(), c.bulk))(t)
	c.members[2].stop()
	succeeds(c.ClientWithTimeout(impatientTimeout).Extend(c.Context(), c.bulk))(t)
	c.expectOneEpoch()
}

func TestADetachOutlastsItsTimeoutWhileFilesAreMoved(t *testing.T) {
	t.Parallel()
	c := newSlowCluster(t)
	end := c.fallBehind()
	succeeds(c.Client().Stop(c.Context(), c.bulk))(t)
	leader := c.members[0]
	leader.slow.Store(true)
	start := succeeds(c.ClientWithTimeout(impatientTimeout).DetachSegments(c.Context(), c.bulk, end-1))(t).Start
	moved := succeeds(filepath.Glob(filepath.Join(leader.DataDir, "recordings/1/detached/*.seg")))(t)
	if start != end-1 || len(moved) != backlogSegments-1 {
		t.Errorf("the recording starts at %d of %d, and %d files were moved", start, end, len(moved))
	}
	c.expectOneEpoch()
}

func TestAnAttachSyncsABacklogBeforeItChangesTheCatalog(t *testing.T) {
	t.Parallel()
	c := newSlowCluster(t)
	operator := c.ClientWithTimeout(impatientTimeout)
	end := c.Producer(c.bulk, harness.Load{Size: 33_000}).Send(3).End()
	succeeds(operator.DetachSegments(c.Context(), c.bulk, end-1))(t)
	c.fallBehind(c.members...)
	if start := succeeds(operator.AttachSegments(c.Context(), c.bulk, nil))(t).Start; start != 0 {
		t.Errorf("the recording starts at %d", start)
	}
	c.expectOneEpoch()
}

func TestAStopWithABadRequestIDEndsNoEpoch(t *testing.T) {
	t.Parallel()
	c := newSlowCluster(t)
	body := fmt.Sprintf(`{"request":%q}`, strings.Repeat("x", 129))
	answer := succeeds(webTry(http.MethodPost, c.members[0].Listen, "/v1/recordings/1/stop", body))(t)
	if answer.status != http.StatusRequestEntityTooLarge {
		t.Errorf("got %d %s", answer.status, answer.body)
	}
	c.Producer(c.bulk, harness.Load{}).Send(1)
	c.expectOneEpoch()
}
