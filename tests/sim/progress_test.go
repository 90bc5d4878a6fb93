package sim

import (
	"errors"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// demandProgress keeps the present faults going until every channel has taken a new message, and
// every recording can be read. It demands nothing unless they leave a sound majority.
func (r *round) demandProgress() {
	if !r.majorityIsSound() {
		return
	}
	r.world.logf("demanding progress")
	since := r.Now()
	r.world.eventually("progress while a minority's faults last", 10*time.Millisecond, func() error {
		r.supervise()
		return workload.AllTookSince(r.lanes, since)
	})
	all, err := r.operator.List(r.calls, client.Filter{})
	r.world.must(err)
	for _, recording := range all {
		if err := r.readLast(recording); errors.Is(err, client.ErrUnavailable) {
			r.t.Fatalf("recording %d cannot be read while a minority's faults last: %v", recording.ID, err)
		}
	}
	r.tally.Progress++
}

// readLast may meet any refusal that an operator can cause meanwhile.
func (r *round) readLast(recording client.Recording) error {
	if recording.End == recording.Start {
		return nil
	}
	options := client.ReplayOptions{From: &client.Cursor{Position: recording.End - 1}, Length: new(uint64(1))}
	reader, err := r.operator.Replay(r.calls, recording.ID, options)
	if err != nil {
		return err
	}
	defer reader.Close()
	_, err = reader.Next(r.calls)
	return err
}

// majorityIsSound reports whether there are faults, none of them grey, and only a minority of the
// members is under one or may have lost data.
func (r *round) majorityIsSound() bool {
	impaired := map[*seat]bool{}
	for _, in := range r.active {
		if in.site == r.standby {
			continue // it must not touch the primary
		}
		if in.kind.grey {
			return false
		}
		for _, s := range in.targets {
			impaired[s] = true
		}
	}
	for _, s := range r.seats {
		if s.harmed || s.rotten || s.leaving {
			impaired[s] = true
		}
	}
	return len(r.active) > 0 && !r.switching && len(impaired) <= r.size/2
}
