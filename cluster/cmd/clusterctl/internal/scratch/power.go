package scratch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/client"
)

// Dropped is what a power loss took from one member's files.
type Dropped struct {
	Bytes int64 `json:"bytes"`
	// These count the whole batches among them that had been acknowledged to the producer.
	AcknowledgedBytes    int64 `json:"acknowledged_bytes"`
	AcknowledgedMessages int   `json:"acknowledged_messages"`
}

// LosePower kills the member, removes its mark file, and drops all of a level 0 recording that no
// index file shows to be synced. acknowledged is the end that the producer has been told of.
func (m *Member) LosePower(id client.RecordingID, acknowledged client.Position) (dropped Dropped, err error) {
	if m.RunDir == "" {
		return dropped, errors.New("a kept cluster cannot lose power")
	}
	m.Kill()
	if err := os.RemoveAll(m.RunDir); err != nil {
		return dropped, err
	}
	dir := filepath.Join(m.DataDir, "recordings", fmt.Sprint(id))
	entries, err := os.ReadDir(dir)
	if err != nil {
		return dropped, err
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".seg" {
			continue
		}
		tail, err := dropUnsynced(filepath.Join(dir, entry.Name()))
		if err != nil {
			return dropped, err
		}
		dropped.Bytes += int64(len(tail))
		for rest := tail; ; {
			b, after, err := batch.Next(rest)
			if err != nil || b.Header().End() > acknowledged {
				break
			}
			rest = after
			dropped.AcknowledgedBytes += int64(len(b))
			dropped.AcknowledgedMessages += int(b.Header().End() - b.Header().First)
		}
	}
	return dropped, nil
}

// dropUnsynced returns the bytes that it cut. A segment that was never synced loses its name too.
func dropUnsynced(segment string) ([]byte, error) {
	const syncedSizeAt = 16 // in an index file; see docs/internals/formats.md
	data, err := os.ReadFile(segment)
	if err != nil {
		return nil, err
	}
	index, err := os.ReadFile(strings.TrimSuffix(segment, ".seg") + ".idx")
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return data, os.Remove(segment)
	case err != nil:
		return nil, err
	case len(index) < syncedSizeAt+8:
		return nil, fmt.Errorf("the index file of %s is cut short", segment)
	}
	synced := min(binary.LittleEndian.Uint64(index[syncedSizeAt:]), uint64(len(data)))
	return data[synced:], os.Truncate(segment, int64(synced))
}
