package plane

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/replay"
	"github.com/tapedeck/tapedeck/transport"
)

// shunFor is how long a peer that could not be reached is tried last.
const shunFor = 5 * time.Second

// fetch is a replay of part of a recording from other members, or else from the cold store.
type fetch struct {
	from, until batch.Position
	// holders, if set, are the only members worth asking.
	holders []catalog.MemberID
	// verify makes the source check what it sends.
	verify bool
}

// taker is given the batches of each piece of a fetch. They last until it returns.
type taker func(merge *replay.Merge, batches []batch.Batch) (enough bool, err error)

// replayFromPeers passes each piece to take, until it says that it has enough or the range ends.
func (r *Replica) replayFromPeers(ctx context.Context, f fetch, take taker) error {
	p := r.plane
	want := api.ReplayRange{Recording: r.id, Until: f.until, AsOf: p.Reconciled().Index}
	merge := replay.New(replay.Config{
		From: catalog.Cursor{Position: f.from},
		Sources: func(context.Context) (sources []replay.Source, _ error) {
			for _, peer := range p.shunned.sort(p.peers()) {
				if f.holders == nil || slices.Contains(f.holders, peer.Member) {
					sources = append(sources, p.source(peer, want, f.verify))
				}
			}
			if f.from < r.View().Recording.Cold.End {
				sources = append(sources, r.coldSource(f.until))
			}
			return sources, nil
		},
	})
	defer merge.Close()
	var batches []batch.Batch
	for {
		piece, err := merge.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		batches = batch.Split(batches[:0], piece.Data)
		enough, err := take(merge, batches)
		if enough || err != nil {
			return err
		}
	}
}

// source offers a peer's files to a merge.
func (p *Plane) source(peer transport.Target, want api.ReplayRange, alwaysVerify bool) replay.Source {
	open := func(ctx context.Context, from catalog.Cursor, verify bool) (replay.Feed, error) {
		// The cursor names no span for the peer to check, since this member's own catalog judges each batch.
		want.From = catalog.Cursor{Position: from.Position}
		request := wire.ReplayOpen{Resume: &want, Verify: verify || alwaysVerify}
		conn, _, err := wire.Dial[wire.ReplayOpened](ctx, p.dialer, peer, api.PeerReplayPath, request)
		if err != nil {
			p.shunned.add(peer.Member)
			return nil, err
		}
		return wire.NewFeed(conn, nil), nil
	}
	return replay.Source{Name: peer.Member.Name(), Open: open}
}

// shunned is the peers that could not be reached lately. Each of its methods takes its lock.
type shunned struct {
	mu    sync.Mutex
	since map[catalog.MemberID]time.Time
}

func (s *shunned) add(member catalog.MemberID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.since == nil {
		s.since = map[catalog.MemberID]time.Time{}
	}
	s.since[member] = time.Now()
}

// sort moves the shunned to the back.
func (s *shunned) sort(peers []transport.Target) []transport.Target {
	s.mu.Lock()
	defer s.mu.Unlock()
	var welcome, last []transport.Target
	for _, peer := range peers {
		if time.Since(s.since[peer.Member]) < shunFor {
			last = append(last, peer)
		} else {
			welcome = append(welcome, peer)
		}
	}
	return append(welcome, last...)
}
