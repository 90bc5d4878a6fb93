package epoch

import (
	"cmp"
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// KeepFollowing keeps a stream open to the leader of the newest epoch, until the member stops.
func (l *Leadership) KeepFollowing() {
	life := l.Self.Life
	var next catalog.Index
	for {
		c, err := l.Plane.Await(life.Context(), next)
		if err != nil || life.Ended() {
			return
		}
		inEpoch, cancel := context.WithCancel(life.Context())
		life.Go(func() {
			defer cancel()
			superseded := func() bool { return l.Plane.Reconciled().Epoch.Number != c.Epoch.Number }
			_ = l.Plane.Changed.Await(inEpoch, superseded)
		})
		if c.Epoch.Number != 0 && c.Epoch.Leader != l.Self.ID() {
			l.follow(inEpoch, c.Epoch)
		}
		<-inEpoch.Done()
		next = c.Index + 1
	}
}

// follow dials an epoch's leader again whenever the stream breaks, until ctx ends.
func (l *Leadership) follow(ctx context.Context, followed catalog.Epoch) {
	const firstPause, longestPause = time.Millisecond, 100 * time.Millisecond
	log := l.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 30 * time.Second})
	pause := firstPause
	var leadersTerm raftstate.Term // 0 until the leader has been reached
	for ctx.Err() == nil {
		leader, seated := l.Raft.Servers().Find(followed.Leader)
		if seated {
			conn, err := l.dialLeader(ctx, leader, followed.Number)
			if err == nil {
				log.Info().Str("leader", leader.ID.Name()).Uint64("epoch", uint64(followed.Number)).Msg("following")
				leadersTerm = l.Raft.State().Term
				_ = l.Plane.Follow(ctx, conn, followed.Number) // whatever went wrong, the next dial tells more
				pause = firstPause
				continue
			}
			portClosed := peer.Gone(err) && leadersTerm != 0
			if portClosed && l.electAtOnce(ctx, leader, leadersTerm, api.Ping{Probe: &leader}) {
				l.Log.Info().Str("leader", leader.ID.Name()).Msg("the leader's port is closed; standing for election")
			}
		}
		wait.Sleep(ctx, pause)
		pause = min(2*pause, longestPause)
	}
}

func (l *Leadership) dialLeader(
	ctx context.Context, leader raftstate.Server, number catalog.Index,
) (*transport.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, peer.Timeout)
	defer cancel()
	open := wire.FollowOpen{Member: l.Self.ID(), Epoch: number}
	conn, _, err := wire.Dial[wire.FollowOpened](ctx, l.Self.Dialer, l.Self.Target(leader), api.FollowPath, open)
	return conn, err
}

// Sources lists the other members in the order in which to ask them for history.
func (l *Leadership) Sources() []transport.Target {
	c := l.Store.Applied()
	// Just after a start, the stream from the leader is up before Raft has heard from it.
	leader := cmp.Or(l.Raft.State().Leader.ID, c.Epoch.Leader)
	others := l.Raft.Servers().Without(l.Self.ID())
	return l.Self.Targets(rules.Sources(others, leader, c.Change))
}
