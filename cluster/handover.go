package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	drainLimit    = 200 * time.Millisecond
	handoverLimit = 3 * time.Second
)

func (m *member) expectLeadership(context.Context, api.None) (api.None, error) {
	if m.stopping.Load() {
		return api.None{}, errStopping
	}
	now := time.Now()
	m.handedAt.Store(&now)
	return api.None{}, nil
}

// handOver gives leadership to a voter. Once appends have ceased the epoch ends either way.
func (e *epoch) handOver(ctx context.Context, to raftstate.Server) error {
	asking, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	if _, err := transport.Call[api.None](asking, e.dialer, e.target(to), http.MethodPost, api.ExpectPath, api.None{}); err != nil {
		return fault.New(fault.Conflict, "%s cannot take over (%v); name another member, or none", to.ID.Name(), err)
	}
	e.log.Info().Str("to", to.ID.Name()).Msg("handing leadership over")
	defer e.end()
	draining, cancel := context.WithTimeout(ctx, drainLimit)
	defer cancel()
	e.plane.Drain(draining)
	// Not ctx, which ends as soon as this member stops leading.
	transferring, cancel := context.WithTimeout(e.member.ctx, handoverLimit)
	defer cancel()
	return e.raft.Transfer(transferring, to)
}

// bestSuccessor picks the voter that is up, has room, is staying, and is furthest along.
func (e *epoch) bestSuccessor(ctx context.Context) (raftstate.Server, error) {
	c := e.plane.Reconciled()
	others := slices.DeleteFunc(slices.Clone(e.quorum), func(s raftstate.Server) bool {
		return s.ID == e.id() || c.Change != nil && c.Change.Remove == s.ID
	})
	var candidates []answer[report]
	for a := range poll(ctx, e.member, others, peerTimeout, api.ReportPath, e.report, reportRequest{}) {
		if a.err != nil || a.out.Stopping || a.out.DiskFull {
			continue
		}
		if a.out.Current() {
			return a.from, nil
		}
		candidates = append(candidates, a)
	}
	if len(candidates) == 0 {
		if err := e.pollCutShort(ctx); err != nil {
			return raftstate.Server{}, err
		}
		return raftstate.Server{}, fault.New(fault.Conflict, "no other voter is up with room on its disk, so %s goes on leading", e.config.Name)
	}
	return slices.MaxFunc(candidates, func(a, b answer[report]) int { return cmp.Compare(a.out.Bytes, b.out.Bytes) }).from, nil
}

func (e *epoch) handOverToBest(ctx context.Context) error {
	best, err := e.bestSuccessor(ctx)
	if err != nil {
		return err
	}
	return e.handOver(ctx, best)
}

func (e *epoch) successor(r *http.Request, _ api.None) (api.Named, error) {
	best, err := e.bestSuccessor(r.Context())
	return api.Named{Name: best.ID.Name()}, err
}

// transfer answers once the named member leads and takes appends.
func (e *epoch) transfer(r *http.Request, request api.Named) (api.Named, error) {
	ctx := r.Context()
	var to raftstate.Server
	var err error
	if request.Name == "" {
		to, err = e.bestSuccessor(ctx)
	} else if to, err = e.named(request.Name); err == nil && !to.Voter {
		err = fault.New(fault.Conflict, "%s is still a learner; wait until it votes", request.Name)
	}
	switch {
	case err != nil:
		return api.Named{}, err
	case to.ID == e.id():
		return api.Named{Name: to.ID.Name()}, e.awaitAllStarted(ctx)
	}
	if err := e.handOver(ctx, to); err != nil {
		return api.Named{}, err
	}
	ctx, cancel := context.WithTimeout(e.member.ctx, handoverLimit)
	defer cancel()
	return askLeader[api.Named](ctx, e.member, api.TransferPath, api.Named{Name: to.ID.Name()})
}

// stepDown hands leadership over before an orderly stop, and stays until the new leader has started
// its spans: this member's tail may be the one that it needs.
func (m *member) stepDown() {
	m.stopping.Store(true)
	if !m.isReady() || !m.raft.State().Leading {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, handoverLimit)
	defer cancel()
	e, _, _ := m.findLeader(ctx)
	if e == nil {
		return
	}
	if err := e.handOverToBest(ctx); err != nil {
		m.log.Debug().Err(err).Msg("stopping without a successor")
		draining, cancel := context.WithTimeout(ctx, drainLimit)
		defer cancel()
		m.plane.Drain(draining)
		return
	}
	ctx, cancel = context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = m.plane.Changed.Await(ctx, func() bool {
		c := m.plane.Reconciled()
		return c.Epoch.Number > e.number && len(fenced(c)) == 0
	})
}

func (m *member) onWriteFailed(err error) {
	m.log.Error().Err(err).Msg("the leader cannot write; ending its epoch")
	m.writeFailed.Ring()
}

// watchDisk deposes a leader whose disk is full, failing or hung. Raft would not: its heartbeats
// never touch the disk.
func (m *member) watchDisk() {
	ticker := time.NewTicker(min(m.config.DiskTimeout/4, 250*time.Millisecond))
	defer ticker.Stop()
	for hung := 0; ; {
		failed := false
		select {
		case <-m.ctx.Done():
			return
		case <-m.writeFailed:
			failed = true
		case <-ticker.C:
		}
		// Twice in a row, because a process that was paused finds its writes overdue too.
		stalled := max(m.raft.Stalled(), m.plane.Stalled())
		if hung++; stalled < m.config.DiskTimeout || !m.raft.State().Leading || len(m.voters()) == 1 {
			hung = 0
		}
		switch e := m.epoch.Load(); {
		case hung > 1:
			// A handover needs this disk too. Stopping closes the port, which starts the election.
			m.fail(fmt.Errorf("a write to %s has hung for %v, so this leader gives way; check the disk and restart", m.config.DataDir, stalled.Round(time.Millisecond)))
		case e != nil && (failed || m.plane.ShouldYield()):
			m.workers.Go(func() {
				if err := e.handOverToBest(e.ctx); err != nil && failed {
					time.AfterFunc(resurveyAfter, e.end)
				}
			})
		}
	}
}
