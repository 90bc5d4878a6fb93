package harness

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
)

// Loss is what a power loss does to bytes that were not synced.
type Loss int

// The kinds of loss.
const (
	DropUnsynced Loss = iota // files shrink or vanish
	ZeroUnsynced             // files keep their sizes
)

// PowerLoss kills the member, removes its mark file, and loses all of its level 0 recordings that
// no index file vouches for. It returns the number of bytes lost. For several members, Kill them
// together first.
func (m *Member) PowerLoss(loss Loss) (lost int64) {
	t := m.c.t
	t.Helper()
	m.Kill()
	Must(t, os.RemoveAll(m.RunDir))
	for _, recording := range m.Catalog() {
		if recording.SyncLevel != catalog.SyncNone {
			continue
		}
		for _, path := range m.Segments(recording.ID) {
			info, err := os.Stat(path)
			Must(t, err)
			synced := min(syncedSize(path), info.Size())
			lost += info.Size() - synced
			Must(t, os.Truncate(path, synced))
			if loss == ZeroUnsynced {
				Must(t, os.Truncate(path, info.Size()))
			} else if synced == 0 {
				Must(t, os.Remove(path))
			}
		}
	}
	return lost
}

func syncedSize(segment string) int64 {
	index, err := os.ReadFile(strings.TrimSuffix(segment, ".seg") + ".idx")
	if err != nil || len(index) < 24 {
		return 0
	}
	return int64(binary.LittleEndian.Uint64(index[16:]))
}

// Catalog reads the recordings in the catalog of a member that is down.
func (m *Member) Catalog() (recordings []catalog.Recording) {
	t := m.c.t
	t.Helper()
	db, err := bbolt.Open(filepath.Join(m.DataDir, "catalog.db"), 0, &bbolt.Options{ReadOnly: true, Timeout: Patience})
	Must(t, err)
	defer db.Close()
	Must(t, db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte("recordings"))
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(_, value []byte) error {
			recordings = append(recordings, catalog.Recording{})
			return json.Unmarshal(value[4:], &recordings[len(recordings)-1])
		})
	}))
	return recordings
}

// Segments lists the paths of a recording's segment files on this member, in order.
func (m *Member) Segments(id client.RecordingID) (paths []string) {
	dir := filepath.Join(m.DataDir, "recordings", fmt.Sprint(id))
	entries, _ := os.ReadDir(dir) // there is none before the first batch
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".seg" {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// Written is where the sound batches of the member's last segment end, committed or not.
func (m *Member) Written(id client.RecordingID) (end client.Position) {
	for _, path := range slices.Backward(m.Segments(id)) {
		data, _ := os.ReadFile(path) // a running member may just have cut it
		for b, rest, err := batch.Next(data); err == nil; b, rest, err = batch.Next(rest) {
			end = b.Header().End()
		}
		if end > 0 {
			break
		}
	}
	return end
}

// WaitWritten waits until the member's files reach a position.
func (m *Member) WaitWritten(id client.RecordingID, end client.Position) {
	m.c.t.Helper()
	WaitFor(m.c.t, fmt.Sprintf("%s to write up to %d", m.Name, end), func() bool { return m.Written(id) >= end })
}

// SameSegments checks that all awake members come to have the same segment files, and the same
// bytes in the sealed ones. It returns how many are sealed. Nothing may be appending.
func (c *Cluster) SameSegments(id client.RecordingID) (sealed int) {
	c.t.Helper()
	first := c.Awake()[0]
	Eventually(c.t, "the same segments on all members", func() error {
		want := first.Segments(id)
		sealed = max(len(want)-1, 0)
		for _, m := range c.Awake()[1:] {
			got := m.Segments(id)
			if !slices.EqualFunc(got, want, func(a, b string) bool { return filepath.Base(a) == filepath.Base(b) }) {
				return fmt.Errorf("%s has %q, and %s has %q", m.Name, got, first.Name, want)
			}
			for i := range sealed {
				a, errA := os.ReadFile(want[i])
				b, errB := os.ReadFile(got[i])
				if errA != nil || errB != nil || !bytes.Equal(a, b) {
					return fmt.Errorf("%s differs from %s", got[i], want[i])
				}
			}
		}
		return nil
	})
	return sealed
}
