package tests

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestSpansGoWithTheirSegmentsAndComeBackWithThem(t *testing.T) {
	t.Parallel()
	const days = 40
	c := harness.New(t, harness.Options{})
	operator, ctx := c.Client(), t.Context()
	id := c.Record("daily", client.StartOptions{SegmentSize: smallSegment})
	leader := c.Leader()
	away := c.Others(leader)[0]
	var producers []*harness.Producer
	var firstDay client.Cursor
	for day := range days {
		p := c.Producer(id, harness.Load{Size: 1000}).Send(20)
		p.Stop()
		producers = append(producers, p)
		if day == 0 {
			reader := succeeds(operator.Replay(ctx, id, client.ReplayOptions{}))(t)
			succeeds(reader.Next(ctx))(t)
			firstDay = reader.Cursor()
			reader.Close()
			away.Kill()
		}
		succeeds(operator.Stop(ctx, id))(t)
		succeeds(operator.Extend(ctx, id))(t)
	}
	staging := recordingFolder(leader, id, "staging")
	harness.Must(t, os.MkdirAll(staging, 0o750))
	for _, path := range leader.Segments(id) {
		harness.Must(t, os.WriteFile(filepath.Join(staging, filepath.Base(path)), succeeds(os.ReadFile(path))(t), 0o600))
	}
	succeeds(operator.PurgeSegments(ctx, id, 20*days))(t)
	fromFirstDay := client.ReplayOptions{From: &firstDay}
	isRefused(operator.Replay(ctx, id, fromFirstDay))(t, client.ErrPurged, "go on from")

	away.Start()
	c.WaitHealthy()
	away.Stop()
	if spans := len(away.Catalog()[0].Spans); spans > days/2+1 {
		t.Errorf("%d spans are left after %d days", spans, days)
	}
	succeeds(operator.AttachSegments(ctx, id, nil))(t)
	away.Start()
	succeeds(operator.Replay(ctx, id, fromFirstDay))(t).Close()
	c.WaitHealthy()
	c.Intact(producers...)
}
