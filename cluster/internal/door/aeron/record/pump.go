package record

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/framed"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

// badStream is why a publisher's frames cannot be stored, however often they are received.
type badStream struct{ cause error }

func (b badStream) Error() string { return b.cause.Error() }
func (b badStream) Unwrap() error { return b.cause }

// pump moves one image's frames into one writer, and tells the image what is committed. Nothing else moves the
// position in its status messages, so the publisher is never granted more than the cluster can vouch for.
type pump struct {
	writer *framed.Writer
	image  atomic.Pointer[udp.Image] // set after the writer is open, since that says where the image begins
}

// openPump claims a recording's producer. The caller must abandon the writer.
func (r *Recorder) openPump(ctx context.Context, caller service.Caller, id catalog.RecordingID) (*pump, error) {
	p := &pump{}
	var err error
	p.writer, err = r.service.OpenFrameWriter(ctx, caller, id, func(position catalog.BytePosition) {
		if image := p.image.Load(); image != nil {
			image.Commit(position)
		}
	})
	return p, err
}

// run returns the error of the image or the writer, or a badStream. After udp.ErrSilent it may be called again.
func (p *pump) run(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)
	watching.Go(func() {
		select {
		case <-p.writer.Done():
			cancel(p.writer.Err())
		case <-ctx.Done():
		}
	})

	err := p.copyFrames(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (p *pump) copyFrames(ctx context.Context) error {
	image := p.image.Load()
	for {
		// The window opens only as the image is read, so this wait holds the publisher back.
		if err := p.writer.AwaitRoom(ctx); err != nil {
			return err
		}
		run, err := image.Read(ctx)
		if err != nil {
			return err
		}
		err = p.writer.Write(run.Frames)
		if errors.Is(err, fault.Invalid) || errors.Is(err, fault.TooLarge) {
			return badStream{err}
		}
		if err != nil {
			return err
		}
		p.writer.Flush()
	}
}

// Record writes one image into an active recording whose committed end is the image's join position, and closes the
// image. It returns the committed position, with nil if that is the end of the stream. It does not stop the
// recording.
func (r *Recorder) Record(
	ctx context.Context, caller service.Caller, image *udp.Image, id catalog.RecordingID,
) (catalog.BytePosition, error) {
	defer image.Close()
	giveBack, err := r.memory.take(image.Geometry())
	defer giveBack()
	if err != nil {
		return image.JoinPosition(), err
	}
	p, err := r.openPump(ctx, caller, id)
	if err != nil {
		return image.JoinPosition(), err
	}
	defer p.writer.Abandon()
	if end := p.writer.Committed(); end != image.JoinPosition() {
		return end, fault.New(fault.Conflict, "recording %d ends at byte position %d, but the stream begins at %d",
			id, end, image.JoinPosition())
	}
	r.streams.Add(1)
	defer r.streams.Add(-1)

	p.image.Store(image)
	image.Start()
	cause := p.run(ctx)
	if ctx.Err() != nil {
		return p.writer.Committed(), cause
	}
	end, err := p.writer.Finish(ctx)
	switch {
	case !errors.Is(cause, io.EOF):
		return p.writer.Committed(), cause
	case err != nil:
		return p.writer.Committed(), err
	}
	image.Leave()
	return end, nil
}
