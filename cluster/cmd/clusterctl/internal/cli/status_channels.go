package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// askChannels completes a status with the busiest channels, if a leader gives them promptly. A status is needed
// most when none does, so it never fails for want of them.
func (v *statusView) askChannels(ctx context.Context, c *client.Client) {
	const patience = 2 * time.Second
	if v.Leader == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	v.channels, v.moreChannels, _ = c.BusiestChannels(ctx, "", statusChannels)
}

func (v *statusView) channelLines(l layout) []string {
	if v.channels == nil {
		return v.recordingLines(l)
	}
	var t table
	t.add("CHANNEL", "STREAM", "STATE", "MSG/S", "POSITIONS", "SIZE", "DAYS", "PRODUCERS")
	for _, c := range v.channels {
		t.add(c.Name, fmt.Sprint(c.Stream), string(c.State), rate(c.Rate), extent(c.State, c.Start, c.End), size(c.Bytes),
			commas(c.Days), commas(c.Producers))
	}
	if !slices.ContainsFunc(v.channels, func(c client.Channel) bool { return c.Stream != client.DefaultStream }) {
		for i, row := range t {
			t[i] = slices.Delete(row, 1, 2)
		}
	}
	return firstRows(t, l.channels, l.width, v.moreChannels, "channels")
}

// recordingLines shows what any member knows, for when no leader has told of the channels.
func (v *statusView) recordingLines(l layout) []string {
	urgency := []client.RecordingState{client.RecordingBlocked, client.RecordingActive, client.RecordingStopped}
	recordings := slices.DeleteFunc(slices.Clone(v.Recordings), isSnapshot)
	slices.SortFunc(recordings, func(a, b client.Recording) int {
		return cmp.Or(slices.Index(urgency, a.State)-slices.Index(urgency, b.State), cmp.Compare(b.ID, a.ID))
	})
	var t table
	t.add("CHANNEL", "ID", "STATE", "POSITIONS", "SIZE")
	for _, r := range recordings[:min(len(recordings), l.channels+1)] {
		t.add(r.Channel, fmt.Sprint(r.ID), string(r.State), extent(r.State, r.Start, r.End), size(r.Bytes))
	}
	return firstRows(t, l.channels, l.width, v.UnlistedRecordings > 0, "list")
}

// copyLines shows the replications that need watching.
func (v *statusView) copyLines(l layout) []string {
	if v.site().Role != client.SitePrimary {
		return nil // the replications run at the primary
	}
	var t table
	t.add("COPY", "ID", "STATE", "LAG", "POSITIONS", "SOURCE")
	for _, r := range v.Recordings {
		if hasOneTooMany := len(t)-1 > l.copies; hasOneTooMany {
			break
		}
		from := r.Replication
		if from != nil && (from.State == client.ReplicationRunning || from.State == client.ReplicationFailed) {
			t.add(r.Channel, fmt.Sprint(r.ID), replicationState(from), optional(from.Lag), positions(r.Start, r.End),
				sourceOf(from))
		}
	}
	return firstRows(t, l.copies, l.width, false, "replication list")
}

// firstRows lays out the top of a table. If that is not all, it names the command that shows the rest.
func firstRows(t table, rows, width int, more bool, command string) []string {
	shown := min(len(t)-1, rows)
	if shown == 0 {
		return nil
	}
	lines := t[:1+shown].lines(width)
	if more || shown < len(t)-1 {
		lines = append(lines, fmt.Sprintf(`(more in "clusterctl %s")`, command))
	}
	return lines
}
