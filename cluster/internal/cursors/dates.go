package cursors

import (
	"cmp"
	"context"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// date reads and remembers when each consumer's oldest unread message was recorded. A disk or a cold store may
// hang, so the reading has a goroutine of its own, which is left behind when ctx ends. There is never a second.
func (p *Keeper) date(ctx context.Context, all []unread) {
	var undated []unread
	for _, u := range all {
		if u.oldest != (place{}) && p.recall(u.consumer.ID).dated != u.oldest {
			undated = append(undated, u)
		}
	}
	if len(undated) == 0 || !p.dating.Take(ctx) {
		return
	}
	// Those furthest behind matter most, and are the likeliest to be at the same place next time.
	slices.SortFunc(undated, func(a, b unread) int { return cmp.Compare(b.out.Lag, a.out.Lag) })
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer p.dating.Release()
		p.dateEach(ctx, undated)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

func (p *Keeper) dateEach(ctx context.Context, undated []unread) {
	read := map[place]batch.Time{}
	for _, u := range undated {
		if ctx.Err() != nil {
			return
		}
		stamped, known := read[u.oldest]
		if !known {
			stamped = p.timeOf(u.oldest)
			read[u.oldest] = stamped
		}
		if stamped != 0 {
			p.remember(u.consumer.ID, func(m *memo) { m.dated, m.stamped = u.oldest, stamped })
		}
	}
}

// timeOf is 0 for a message that cannot be read here, as when it has just been deleted. Status reports damage.
func (p *Keeper) timeOf(message place) batch.Time {
	replica, err := p.Plane.Replica(message.day)
	if err != nil {
		return 0
	}
	defer replica.Release()
	stamped, err := replica.Log().TimeAt(message.position)
	if err != nil {
		return 0
	}
	return stamped
}
