//go:build linux

package chaos

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// dropSyncs has one member's disk forget what it has synced of its segments, in a power loss. Half of
// the others are down while it does, and the other half after, so that the cluster goes on without it.
func dropSyncs(in *injection) func() {
	if in.change != nil {
		return nil
	}
	liar := in.take(expendable)
	if liar == nil {
		return nil
	}
	var others []*node
	for n := in.take(anyNode); n != nil; n = in.take(anyNode) {
		others = append(others, n)
	}
	if len(others) < 2 {
		return nil // it takes a holder and a laggard, and other faults have the members
	}
	in.KeepHistory()
	in.fault.Members = in.fault.Members[:1] // the others come to no harm
	holders, laggards := others[:len(others)/2], others[len(others)/2:]
	for _, n := range laggards {
		n.Kill()
	}
	sizes := map[string]int64{}
	for _, path := range liar.segments() {
		if info, err := os.Stat(path); err == nil { // it may just have been purged
			sizes[path] = info.Size()
		}
	}
	left := leftAfter(liar, sizes, laggards)
	workload.Pause(in.ctx, in.random, time.Second)
	// A message that no holder knows to be committed looks like one that never was, so nobody could report its loss.
	reportable := in.knownBeyond(holders[0], left, grownSince(liar, sizes))
	for _, n := range append([]*node{liar}, holders...) {
		n.Kill()
	}
	in.must(os.RemoveAll(liar.RunDir))
	for _, path := range liar.segments() {
		if reportable[recordingOf(path)] {
			in.must(rollBack(path, sizes[path]))
		}
	}
	for _, n := range append([]*node{liar}, laggards...) {
		n.revive()
	}
	return func() {
		for _, n := range holders {
			n.revive()
		}
	}
}

// ends has a position for each recording.
type ends map[client.RecordingID]client.Position

func recordingOf(segment string) client.RecordingID {
	id, _ := strconv.ParseUint(filepath.Base(filepath.Dir(segment)), 10, 64) // the member has named the folder
	return client.RecordingID(id)
}

// leftAfter returns how far the laggards reach, or the liar once its segments are back at these sizes.
func leftAfter(liar *node, sizes map[string]int64, laggards []*node) ends {
	left := ends{}
	for _, n := range append([]*node{liar}, laggards...) {
		for _, path := range n.segments() {
			content, _ := os.ReadFile(path) // it may just have been purged
			if n == liar {
				content = content[:min(int64(len(content)), sizes[path])]
			}
			id := recordingOf(path)
			for b, rest, err := batch.Next(content); err == nil; b, rest, err = batch.Next(rest) {
				left[id] = max(left[id], b.Header().End())
			}
		}
	}
	return left
}

// grownSince lists the recordings in which a member has written since its segments had these sizes.
func grownSince(n *node, sizes map[string]int64) (grown []client.RecordingID) {
	for _, path := range n.segments() {
		if info, err := os.Stat(path); err == nil && info.Size() > sizes[path] {
			grown = append(grown, recordingOf(path))
		}
	}
	return slices.Compact(grown)
}

// knownBeyond tells in which of some recordings a holder serves a message beyond what is left.
func (in *injection) knownBeyond(holder *node, left ends, ids []client.RecordingID) map[client.RecordingID]bool {
	ctx, cancel := context.WithTimeout(in.ctx, time.Second)
	defer cancel()
	known := map[client.RecordingID]bool{}
	for _, id := range ids {
		options := client.ReplayOptions{Member: holder.Name, Stale: true}
		if end, anyLeft := left[id]; anyLeft {
			options.From = &client.Cursor{Position: end}
		}
		reader, err := in.operator.Replay(ctx, id, options)
		if err == nil {
			_, err = reader.Next(ctx)
			reader.Close()
		}
		known[id] = err == nil
	}
	return known
}

// rollBack leaves no more of a segment than it once had, and no index that knows better.
func rollBack(segment string, size int64) error {
	info, err := os.Stat(segment)
	if err != nil || info.Size() <= size {
		return err
	}
	if err := os.RemoveAll(strings.TrimSuffix(segment, ".seg") + ".idx"); err != nil {
		return err
	}
	if size == 0 {
		return os.Remove(segment)
	}
	return os.Truncate(segment, size)
}
