package plane

import (
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
)

func TestCountingACommitAllocatesNothing(t *testing.T) {
	meters, now := newMeters(), time.Now()
	const runs, messages = 100, 7
	allocations := testing.AllocsPerRun(runs, func() {
		meters.committed(arrival{now, 1000}, messages, now.Add(time.Millisecond))
		meters.committed(arrival{}, messages, now) // resent, and so not counted
		meters.SyncTime.Observe(0.001)
	})
	var counted dto.Metric
	if err := meters.CommittedMessages.Write(&counted); err != nil {
		t.Fatal(err)
	}
	// AllocsPerRun warms up with one more run.
	if got := counted.GetCounter().GetValue(); allocations != 0 || got != (runs+1)*messages {
		t.Errorf("%v allocations a commit, and %v messages counted", allocations, got)
	}
}
