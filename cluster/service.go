package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/systemd"
)

// reportToSystemd runs until asked ends, or the member does. A member counts as started once its own
// part is done: waiting for a majority would hang the first host's boot until the others are up.
func (m *member) reportToSystemd(asked context.Context) {
	ctx, cancel := context.WithCancelCause(asked)
	defer cancel(nil)
	defer context.AfterFunc(m.ctx, func() { cancel(context.Cause(m.ctx)) })()
	began, vitals := time.Now(), &examiner{member: m}
	systemd.Report(ctx, m.log, func(ctx context.Context) systemd.State {
		if m.isReady() {
			hung := m.checkAlive(ctx)
			state := systemd.State{Started: true, Alive: hung == nil, Status: "ready"}
			if err := cmp.Or(hung, vitals.checkReady(ctx)); err != nil {
				state.Status = err.Error()
			}
			return state
		}
		// By then the other members have had their chance to refuse it, which fails the start.
		id := m.identity.Load()
		waiting := id.Cluster == "" || id.Joining || m.waitingCopy.Load() != nil
		if waiting && time.Since(began) > 2*peerTimeout {
			return systemd.State{Started: true, Alive: true, Status: "waiting for the other members"}
		}
		return systemd.State{Alive: true, Status: "starting"}
	})
}
