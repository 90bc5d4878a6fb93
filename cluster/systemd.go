package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/monitor"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/systemd"
)

// reportToSystemd runs until asked ends, or the member does. A member counts as started once its own
// part is done, since waiting for a majority would hang the first host's boot until the others are up.
func (m *member) reportToSystemd(asked context.Context) {
	ctx, cancel := context.WithCancelCause(asked)
	defer cancel(nil)
	life := m.life.Context()
	stopWatching := context.AfterFunc(life, func() { cancel(context.Cause(life)) })
	defer stopWatching()

	began := time.Now()
	systemd.Report(ctx, m.log, func(ctx context.Context) systemd.State {
		if started := m.started.Load(); started != nil {
			return stateOfStarted(ctx, started)
		}
		// Until then the other members may still refuse this one, which should fail the start.
		othersHadTheirSay := time.Since(began) > 2*peer.Timeout
		if m.seat.WaitsForOthers() && othersHadTheirSay {
			return systemd.State{Started: true, Alive: true, Status: "waiting for the other members"}
		}
		return systemd.State{Alive: true, Status: "starting"}
	})
}

func stateOfStarted(ctx context.Context, m *monitor.Monitor) systemd.State {
	hung := m.CheckAlive()
	state := systemd.State{Started: true, Alive: hung == nil, Status: "ready"}
	if err := cmp.Or(hung, m.CheckReady(ctx)); err != nil {
		state.Status = err.Error()
	}
	return state
}
