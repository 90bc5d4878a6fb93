package segments

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

func TestARecordingThatCannotBeOpenedIsStillCheckedInSteps(t *testing.T) {
	const budget = 100
	recording := &catalog.Recording{Start: 10, Stop: 50, Stopped: true}
	for _, row := range []struct {
		size                      int64
		from, wantFrom, wantUntil batch.Position
	}{
		{size: 0, from: 0, wantFrom: 10, wantUntil: 50},
		{size: budget, from: 20, wantFrom: 20, wantUntil: 50},
		{size: 350, from: 0, wantFrom: 10, wantUntil: 21},
		{size: 350, from: 45, wantFrom: 45, wantUntil: 50},
		{size: 1 << 40, from: 20, wantFrom: 20, wantUntil: 21},
	} {
		got := narrowUnseen(recording, api.Stretch{From: row.from, Until: 99}, row.size, budget)
		if got.From != row.wantFrom || got.Until != row.wantUntil {
			t.Errorf("%+v gave positions %d to %d", row, got.From, got.Until)
		}
	}
}
