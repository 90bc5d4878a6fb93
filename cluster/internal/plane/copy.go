package plane

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/replay"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	parallelCopies = 8
	// shunFor is how long a peer that could not be reached is tried last.
	shunFor = 5 * time.Second
)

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

// fetch is a replay of part of a recording from other members.
type fetch struct {
	from, until batch.Position
	// holders, if set, are the only members worth asking.
	holders []catalog.MemberID
	verify  bool
}

// replayFromPeers passes each piece's batches to take, until it says that it has enough or the range ends.
func (s *Replica) replayFromPeers(ctx context.Context, f fetch, take func(*replay.Merge, []batch.Batch) (enough bool, err error)) error {
	p := s.plane
	want := api.ReplayRange{Recording: s.id, Until: f.until, AsOf: p.Reconciled().Index}
	merge := replay.New(replay.Config{
		From: catalog.Cursor{Position: f.from},
		Sources: func(context.Context) (sources []replay.Source, _ error) {
			for _, peer := range p.shunned.sort(p.Peers()) {
				if f.holders == nil || slices.Contains(f.holders, peer.Member) {
					sources = append(sources, p.source(peer, want, f.verify))
				}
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
		} else if err != nil {
			return err
		}
		batches = batch.Split(batches[:0], piece.Data)
		if enough, err := take(merge, batches); enough || err != nil {
			return err
		}
	}
}

func (p *Plane) source(peer transport.Target, want api.ReplayRange, alwaysVerify bool) replay.Source {
	return replay.Source{Name: peer.Member.Name(), Open: func(ctx context.Context, from catalog.Cursor, verify bool) (replay.Feed, error) {
		// No span: this member's own catalog judges each batch.
		want.From = catalog.Cursor{Position: from.Position}
		conn, _, err := wire.Dial[wire.ReplayOpened](ctx, p.Dialer, peer, api.PeerReplayPath, wire.ReplayOpen{Resume: &want, Verify: verify || alwaysVerify})
		if err != nil {
			p.shunned.add(peer.Member)
			return nil, err
		}
		return wire.NewFeed(conn, nil), nil
	}}
}

func (s *Replica) lockAndAbsorb(batches []batch.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.absorb(batches)
}

func totalSize(batches []batch.Batch) (size int) {
	for _, b := range batches {
		size += len(b)
	}
	return size
}

// CopyUpTo copies what is missing, at full speed, until all is held or the turn is over. A turn ends
// between batches, so that even the largest gets through. It returns how far each want is met.
func (p *Plane) CopyUpTo(ctx context.Context, wants []api.Want, turn time.Duration) []batch.Position {
	over := time.Now().Add(turn)
	reached := make([]batch.Position, len(wants))
	var copies errgroup.Group
	copies.SetLimit(parallelCopies)
	for i, want := range wants {
		copies.Go(func() (err error) {
			if reached[i], err = p.hold(ctx, want, over); err != nil && ctx.Err() == nil {
				p.Log.Debug().Err(err).Uint64("recording", uint64(want.Recording)).Msg("could not copy for the leader")
			}
			return nil
		})
	}
	_ = copies.Wait()
	return reached
}

func (p *Plane) hold(ctx context.Context, want api.Want, over time.Time) (batch.Position, error) {
	s, err := p.Replica(want.Recording)
	if err != nil {
		return 0, err
	}
	if from := s.log.End(); from < want.End && time.Now().Before(over) {
		err = s.replayFromPeers(ctx, fetch{from: from, until: want.End, holders: want.Holders}, func(_ *replay.Merge, batches []batch.Batch) (bool, error) {
			if !p.disk.takeInFlight(totalSize(batches)) {
				return false, errNoRoom
			}
			return time.Now().After(over), s.lockAndAbsorb(batches)
		})
	}
	s.repairFor(ctx, want, over)
	if want.Synced || s.View().Recording.SyncLevel != catalog.SyncNone {
		err = errors.Join(err, s.log.Sync())
	}
	s.refresh()
	if want.Synced {
		return min(s.View().Held, s.log.Synced()), err
	}
	return s.View().Held, err
}
