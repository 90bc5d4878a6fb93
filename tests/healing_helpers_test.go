package tests

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

const historyMessage = 4 << 10

// recordHistory starts a recording with segments of 256 KiB, and fills it with that many bytes.
func recordHistory(c *harness.Cluster, channel string, size int) *harness.Producer {
	id := c.Record(channel, client.StartOptions{SegmentSize: 256 << 10})
	return c.Producer(id, harness.Load{Size: historyMessage}).Send(size / historyMessage)
}

// stoppedHistory is recordHistory for a recording that is then stopped.
func stoppedHistory(t *testing.T, c *harness.Cluster, channel string, size int) *harness.Producer {
	t.Helper()
	p := recordHistory(c, channel, size)
	_, err := c.Client().Stop(t.Context(), p.Recording)
	harness.Must(t, err)
	return p
}

// seatOf returns what a status says of a member, which is zero if it has no seat.
func seatOf(status client.Status, m *harness.Member) client.Member {
	id := m.ID()
	if at := slices.IndexFunc(status.Members, func(s client.Member) bool { return s.ID == id }); at >= 0 {
		return status.Members[at]
	}
	return client.Member{}
}

func hasVote(seat client.Member) bool { return seat.ID != "" && seat.Role != client.RoleLearner }

func namesProblem(status client.Status, text string) bool {
	return slices.ContainsFunc(status.Problems, func(problem string) bool { return strings.Contains(problem, text) })
}

// waitOnlyVoters waits until the cluster is healthy, and its members are exactly those awake.
func waitOnlyVoters(c *harness.Cluster) client.Status {
	return c.WaitStatus("the awake members to be the whole cluster", func(status client.Status) bool { return seatsAre(status, c.Awake()) })
}

func seatsAre(status client.Status, members []*harness.Member) bool {
	return status.Health == client.Healthy && len(status.Members) == len(members) &&
		!slices.ContainsFunc(members, func(m *harness.Member) bool { return !hasVote(seatOf(status, m)) })
}

// readOwnCopy returns what a member serves of a recording from position 0, up to the first error.
func readOwnCopy(c *harness.Cluster, id client.RecordingID, member string) (messages [][]byte, err error) {
	ctx := c.Context()
	r, err := c.Client().Replay(ctx, id, client.ReplayOptions{Member: member})
	if err != nil {
		return nil, err
	}
	defer r.Close()
	for message, err := range r.Messages(ctx) {
		if err != nil {
			return messages, err
		}
		messages = append(messages, bytes.Clone(message.Data))
	}
	return messages, nil
}

func firstMessages(p *harness.Producer, count int) (messages [][]byte) {
	for number := range count {
		messages = append(messages, p.Message(number))
	}
	return messages
}

func mustFailAt(t *testing.T, who string, err, kind error, position client.Position) {
	t.Helper()
	failure, typed := errors.AsType[*client.Error](err)
	if !errors.Is(err, kind) || !typed || failure.Position == nil || *failure.Position != position ||
		!strings.Contains(err.Error(), fmt.Sprint("position ", position)) {
		t.Fatalf("%s got %v, want %q at position %d", who, err, kind, position)
	}
}

func indexOfSegment(path string) string { return strings.TrimSuffix(path, ".seg") + ".idx" }

// dropSegmentsAfter leaves a member that is down as if it had synced only that many segments. The
// harness's power loss alone may lose nothing, when a checkpoint has just been taken.
func dropSegmentsAfter(t *testing.T, m *harness.Member, id client.RecordingID, kept int) {
	t.Helper()
	for i, path := range m.Segments(id) {
		if i >= kept {
			harness.Must(t, errors.Join(os.Remove(path), os.RemoveAll(indexOfSegment(path))))
		}
	}
}

// pinFiles returns a check that each path is still the same file, and no shorter.
func pinFiles(t *testing.T, paths []string) (check func()) {
	t.Helper()
	if len(paths) == 0 {
		t.Fatal("there are no files to pin")
	}
	pinned := map[string]os.FileInfo{}
	for _, path := range paths {
		file, err := os.Open(path) // held open, so that no later file gets its inode
		harness.Must(t, err)
		t.Cleanup(func() { _ = file.Close() })
		pinned[path], err = file.Stat()
		harness.Must(t, err)
	}
	return func() {
		t.Helper()
		for path, was := range pinned {
			if is, err := os.Stat(path); err != nil || !os.SameFile(was, is) || is.Size() < was.Size() {
				t.Fatalf("%s was deleted, replaced or cut: %v", path, err)
			}
		}
	}
}
