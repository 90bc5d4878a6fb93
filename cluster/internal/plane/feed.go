package plane

import (
	"context"
	"errors"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// feedTurn is how many bytes one recording sends before the next gets the link.
const feedTurn = 2 << 20

// feed is the link's feeder: it serves the followers that are behind from the files, in turn.
func (l *link) feed(ctx context.Context) {
	for l.feedBell.Wait(ctx, 0) {
		f := l.nextBehind(nil)
		for f != nil && ctx.Err() == nil {
			var unfinished *follower
			stillBehind := f.feedOneTurn()
			if stillBehind {
				unfinished = f
			}
			f = l.nextBehind(unfinished)
		}
	}
}

// nextBehind puts a follower that needs another turn, if any, at the back of the line, and returns the one
// in front, if any. It takes l.mu.
func (l *link) nextBehind(unfinished *follower) *follower {
	l.mu.Lock()
	defer l.mu.Unlock()
	if unfinished != nil {
		l.behind = append(l.behind, unfinished)
	}
	if len(l.behind) == 0 {
		return nil
	}
	next := l.behind[0]
	l.behind = slices.Delete(l.behind, 0, 1)
	return next
}

// feedOneTurn sends one turn's worth, and reports whether the follower is still behind. It takes the
// replica's lock between chunks, and sends without it.
func (f *follower) feedOneTurn() (behind bool) {
	r := f.replica
	reader := r.log.NewLocalReader(catalog.Cursor{Position: f.sent})
	defer reader.Close()
	var chunk store.Chunk
	var err error
	for budget := int64(feedTurn); ; budget -= sizeOf(chunk) {
		commit, behind := f.noteFed(reader.Cursor().Position, chunk, err)
		if !behind || budget <= 0 {
			return behind
		}
		chunk, err = reader.NextUnchecked(catalog.Unbounded)
		if err == nil {
			err = sendChunk(f.link.conn, wire.Data, f.frame(commit).Fields(), chunk)
		} else if errors.Is(err, fault.Damaged) {
			r.plane.repairBell.Ring()
		}
		history := chunk.From < f.lead.span.First || bytesBehind(chunk, r.View().Commit) > 0
		if history {
			r.plane.historySent.Add(sizeOf(chunk))
		}
	}
}

// noteFed records how far the feeder has got, with its last chunk and that one's error. A follower that
// cannot be fed, or is far behind, is sent back to replay from a peer. It takes the replica's lock.
func (f *follower) noteFed(sent batch.Position, last store.Chunk, err error) (commit batch.Position, behind bool) {
	r := f.replica
	r.mu.Lock()
	defer r.mu.Unlock()
	f.sent = sent
	giveUp := err != nil || bytesBehind(last, r.commit) > detachBytes
	if f.attached && giveUp {
		replayTo := max(r.commit, f.sent+1) // past the batch that failed, at least
		f.frame(replayTo).Post(f.link.conn, wire.Detached)
		f.detach()
	}
	f.feeding = f.attached && f.sent < r.log.End()
	return r.commit, f.feeding
}
