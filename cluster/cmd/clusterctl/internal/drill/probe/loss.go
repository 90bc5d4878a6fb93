package probe

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/client"
)

// GoOnAfterLoss requires the producer to be told that the history from end on is lost. It gives up the orders that
// were there, and goes on with new ones. It returns how many of those that it gave up had been acknowledged.
func (p *Probe) GoOnAfterLoss(ctx context.Context, end client.Position) (lost int, err error) {
	count, _ := p.Acknowledged()
	// A publisher that gets so far has not been told. It fails by itself if it makes no progress.
	const plenty = 10_000
	err = p.await(ctx, count+plenty)
	told, refused := errors.AsType[*client.Error](err)
	switch {
	case err == nil:
		return 0, fmt.Errorf("the producer was not told of the loss from position %d on", end)
	case !errors.Is(err, client.ErrLost) || !refused:
		return 0, err
	case told.Position == nil || *told.Position != end:
		return 0, fmt.Errorf("the loss begins at position %d, and the producer was told otherwise: %w", end, err)
	}
	lost = p.giveUpFrom(end)
	return lost, p.begin(ctx)
}

// giveUpFrom is for a probe whose publisher has exited.
func (p *Probe) giveUpFrom(end client.Position) (lost int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.earlierLosses = len(p.givenUp)
	for number := p.first; number < p.sent(); number++ {
		switch {
		case number == len(p.acknowledged):
			p.acknowledged = append(p.acknowledged, Unacknowledged)
		case p.acknowledged[number] >= end:
			lost++
		default:
			continue
		}
		p.givenUp = append(p.givenUp, number)
	}
	return lost
}

// CheckKept requires a folder that was set aside to hold every acknowledged order of the latest loss, where it was.
func (p *Probe) CheckKept(folder string) error {
	kept := map[client.Position][]string{} // several losses may have begun at one position
	_, err := store.ReadLoose(folder, func(stored store.StoredBatch) error {
		body := stored.Batch.Body()
		for position := stored.Batch.Header().First; position < stored.End; position++ {
			var order []byte
			order, body, _ = body.Next()
			kept[position] = append(kept[position], string(order))
		}
		return nil
	})
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, number := range p.givenUp[p.earlierLosses:] {
		position := p.acknowledged[number]
		if position != Unacknowledged && !slices.Contains(kept[position], string(appendOrder(nil, number))) {
			return fmt.Errorf("order %d, acknowledged at position %d, is not in %s", number, position, folder)
		}
	}
	return nil
}

func (h History) hasGivenUp(number int) bool {
	_, found := slices.BinarySearch(h.GivenUp, number)
	return found
}

// CountAcknowledged counts the orders that were acknowledged, whether or not they were given up later.
func (h History) CountAcknowledged() (count int) {
	for _, position := range h.Acknowledged {
		if position != Unacknowledged {
			count++
		}
	}
	return count
}
