package play

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

// chunkSize is how many bytes of frames are made at a time. It holds the longest frame, and stays in the
// processor's cache until the sender has copied it.
const chunkSize = 128 << 10

var errStopped = fault.New(fault.Stopped, "the replay was stopped")

// replay is one stream. A reader that stalls makes it hold one chunk, and the sender's queue and window.
type replay struct {
	request  Request
	owner    string // the name of the caller that started it
	reader   *service.FrameReader
	sender   *udp.Sender
	marksEnd bool // false for eos=false

	stop  context.CancelCauseFunc
	ended chan struct{} // closed once the reader and the sender are
}

// abort returns once the replay has ended, so that a purge which follows is not refused on its account.
func (r *replay) abort() {
	r.stop(errStopped)
	<-r.ended
}

// run sends the replay, and returns what its client should be told.
func (r *replay) run(ctx context.Context) error {
	defer close(r.ended)
	defer r.stop(nil)
	if r.request.Right != nil {
		defer context.AfterFunc(r.request.Right, func() { r.stop(errStopped) })()
	}
	err := r.sendAll(ctx)
	// A client that has seen the end may purge the recording at once, so the reader goes first.
	r.reader.Close()
	if err == nil {
		err = r.sender.Finish(ctx)
	}
	if err != nil && r.marksEnd {
		r.sender.Revoke()
	}
	// With eos=false the receiver's image goes on with the live stream, which a revocation would end too.
	r.sender.Close()

	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if errors.Is(err, fault.Stopped) || errors.Is(err, udp.ErrReceiverGone) {
		return nil // closing the subscription is a usual way to end a replay
	}
	return err
}

// sendAll returns once every frame has been sent.
func (r *replay) sendAll(ctx context.Context) error {
	sent := make(chan struct{})
	var watching sync.WaitGroup
	defer watching.Wait()
	defer close(sent)
	// Either side may end while this goroutine waits for the other.
	watching.Go(func() {
		select {
		case <-r.reader.Done():
			r.stop(r.reader.Err())
		case <-r.sender.Done():
			r.stop(r.sender.Err())
		case <-sent:
		}
	})

	chunk := make([]byte, chunkSize)
	for {
		n, err := r.reader.Read(ctx, chunk)
		if n > 0 {
			if err := r.sender.Write(ctx, chunk[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return r.sender.Drain(ctx)
		}
		if err != nil {
			return err
		}
	}
}
