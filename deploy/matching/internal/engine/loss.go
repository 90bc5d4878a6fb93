package engine

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// A forced promotion may drop orders that an engine has matched, and trades that it has seen stored. A book cannot
// take orders back, so the engine starts again from a snapshot. Its reader alone would not tell it in time: a trade
// from a lost order must not be published meanwhile.

// newestLoss returns when a recording last noted a possible loss. A forced promotion notes one in each, and the lease
// keeps its notes in one place because it is never rolled.
func newestLoss(lease client.Recording) (newest time.Time) {
	for _, loss := range lease.PossibleLosses {
		if loss.Accepted.After(newest) {
			newest = loss.Accepted
		}
	}
	return newest
}

// describeLease is ErrLost if messages may have been lost since the engine began to build its book.
func (e *engine) describeLease(ctx context.Context) (client.Recording, error) {
	lease, err := e.client.Describe(ctx, e.lease)
	if err == nil && newestLoss(lease).After(e.knownLoss) {
		return lease, fmt.Errorf("%w: the cluster has noted a possible loss", client.ErrLost)
	}
	return lease, err
}

// lossCheck is an empty io.Reader that fails as describeLease does. At the end of a snapshot's state it is read after
// the snapshot's own recording has begun, so a loss that it misses takes the snapshot too, or none of its trades.
type lossCheck struct {
	ctx    context.Context
	engine *engine
}

func (c lossCheck) Read([]byte) (int, error) {
	if _, err := c.engine.describeLease(c.ctx); err != nil {
		return 0, err
	}
	return 0, io.EOF
}
