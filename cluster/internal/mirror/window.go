package mirror

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
)

// windowBytes is half of what a job may have written and not committed.
const windowBytes = 4 << 20

// window writes what a job has copied, and keeps it from running far ahead of the followers.
type window struct {
	allowance plane.Allowance
	bytes     int
	// Where the recordings end that were written in this window, and in the one before.
	present, earlier map[*plane.Replica]batch.Position
}

// write returns before the batches are committed.
func (w *window) write(ctx context.Context, replica *plane.Replica, batches []batch.Batch) error {
	if err := replica.Import(ctx, &w.allowance, batches); err != nil {
		return err
	}
	for _, b := range batches {
		w.bytes += len(b)
	}
	if w.present == nil {
		w.present = map[*plane.Replica]batch.Position{}
	}
	w.present[replica] = replica.Log().End()
	return nil
}

func (w *window) isFull() bool { return w.bytes >= windowBytes }

// slide begins the next window if this one is full, once the one before is committed.
func (w *window) slide(ctx context.Context) error {
	if !w.isFull() {
		return nil
	}
	for replica, end := range w.earlier {
		if err := awaitCommit(ctx, replica, end); err != nil {
			return err
		}
	}
	w.present, w.earlier, w.bytes = nil, w.present, 0
	return nil
}

// forget is for a recording that is committed, and may be about to get shorter.
func (w *window) forget(replica *plane.Replica) {
	delete(w.present, replica)
	delete(w.earlier, replica)
}

func awaitCommit(ctx context.Context, replica *plane.Replica, end batch.Position) error {
	if replica.View().Commit >= end {
		return nil
	}
	return replica.AwaitCommit(ctx, end)
}
