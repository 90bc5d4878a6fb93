package service

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// ErrNothingToReplay refuses a replay up to the present end that begins there.
var ErrNothingToReplay = fault.New(fault.Conflict,
	"the recording has nothing from that position on; wait until it has, or replay with the length -1 to follow it")

var errFrameReaderClosed = fault.New(fault.Invalid, "the frame reader is closed")

// detourPause comes after the other members have had no more than this one.
const detourPause = 100 * time.Millisecond

// FrameRequest is an Aeron client's request for a replay.
type FrameRequest struct {
	Recording catalog.RecordingID
	// Position may be api.FromStart, and Length api.UntilStop or api.UntilPresentEnd.
	Position catalog.BytePosition
	Length   int64
	// Stream and Session go into the frames.
	Stream  catalog.StreamID
	Session catalog.SessionID
}

// FrameReader reads a recording's committed messages as Aeron frames. It reads this member's own files, and
// another's only while these are damaged or behind. One goroutine at a time may call Read and Position.
type FrameReader struct {
	own    *client.Client
	caller access.Caller
	id     catalog.RecordingID
	want   api.FrameRange
	served *servedReader
	life   context.Context // its cause is why the reader has ended
	end    context.CancelCauseFunc

	mu       sync.Mutex // guards the rest, and is held throughout Read so that Close can wait for that
	unpacker *layout.Unpacker
	replica  *plane.Replica
	tap      *plane.Tap
	judged   *catalog.Recording // the last version that judge has passed
	detour   *client.Reader     // nil unless another member is being read
	release  func()             // gives up the slot and the place among the replays
}

// OpenFrameReader checks a request as a stock archive does. A position that is not in the recording or lies inside
// a frame is fault.OutOfRange, and one that no frame can have is fault.Invalid. ctx bounds only the opening. The
// caller must close the reader. Any member answers.
func (s *Service) OpenFrameReader(ctx context.Context, caller Caller, request FrameRequest) (*FrameReader, error) {
	if err := s.permit(ctx, caller, access.Read, onRecording(request.Recording)); err != nil {
		return nil, err
	}
	releaseSlot, err := s.takeSlot(s.Readers, admission.Host(caller.Address))
	if err != nil {
		return nil, err
	}
	r := &FrameReader{own: s.Own, caller: caller.Caller, id: request.Recording}
	messages, err := s.findFrames(ctx, request, r)
	if err != nil {
		releaseSlot()
		return nil, err
	}
	r.tap = r.replica.NewTap(r.want.Cursor)
	r.unpacker = layout.NewUnpacker(layout.UnpackerConfig{
		Geometry: r.want.Geometry, Session: request.Session, Stream: request.Stream,
		From: r.want.From, Limit: r.want.Limit,
		Mark: catalog.Mark{Position: r.want.Cursor.Position, Byte: r.want.Before},
	})

	r.life, r.end = context.WithCancelCause(context.Background())
	r.served = &servedReader{aeron: true, stop: func() { r.end(errReplayStopped) }}
	leave := s.enterReader(caller, messages, r.served)
	r.release = sync.OnceFunc(func() {
		leave()
		releaseSlot()
	})
	context.AfterFunc(r.life, r.release) // a stopped reader that has stalled gives its slot back at once
	if caller.Scoped() {
		go func() { r.end(s.awaitRefusal(r.life, caller, access.Read, r.id)) }()
	}
	return r, nil
}

// findFrames gives a reader its range and its replica, and returns the range in terms of messages.
func (s *Service) findFrames(ctx context.Context, request FrameRequest, r *FrameReader) (api.ReplayRange, error) {
	query := api.FindFrames{Recording: request.Recording, Position: request.Position, Length: request.Length}
	want, err := ask(ctx, s, s.Calls.FindFrames, query)
	if err != nil {
		return api.ReplayRange{}, err
	}
	if request.Length == api.UntilPresentEnd && want.From == want.Limit {
		return api.ReplayRange{}, ErrNothingToReplay
	}
	messages := api.ReplayRange{
		Recording: r.id, Tag: want.Tag, AsOf: want.AsOf, From: want.Cursor, Until: catalog.Unbounded,
	}
	if _, err := s.Resolver.DayToRead(ctx, messages); err != nil {
		return api.ReplayRange{}, err
	}
	r.want = want
	r.replica, err = s.Plane.Replica(r.id)
	return messages, err
}

// Geometry is that of the frames.
func (r *FrameReader) Geometry() catalog.Geometry { return r.want.Geometry }

// Position is that of the next frame.
func (r *FrameReader) Position() catalog.BytePosition { return r.unpacker.Position() }

// Read fills dst, which must have room for the MTU, with a run of frames as package layout describes them. It
// waits only if there are none yet, and returns io.EOF at the range's end or the recording's stop. After an error
// from ctx it may be called again. Any other is final.
func (r *FrameReader) Read(ctx context.Context, dst []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.life.Err() == nil {
		view := r.replica.View()
		if err := r.judge(view.Recording); err != nil {
			r.end(err)
			break
		}
		n, err := r.unpacker.Read(dst)
		if n == 0 && err == nil {
			err = r.refill(ctx, view)
		}
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrShortBuffer):
			return 0, err
		case n == 0 && ctx.Err() != nil:
			return 0, context.Cause(ctx)
		case err != nil:
			r.end(err)
		}
		if n > 0 {
			return n, nil
		}
	}
	return 0, r.Err()
}

// judge ends the replay if the recording has been truncated, as a stock archive does, or has lost what was read.
func (r *FrameReader) judge(recording *catalog.Recording) error {
	if recording == r.judged {
		return nil
	}
	for _, cut := range recording.Cuts {
		if cut.Index > r.want.AsOf && (!cut.Lost || cut.Position < r.tap.Cursor().Position) {
			return cut.Err(r.id)
		}
	}
	if recording.Aeron.Geometry != r.want.Geometry {
		return r.errTruncated()
	}
	if joined := recording.Aeron.Joined; joined != r.want.Joined && joined >= r.want.End {
		r.unpacker.EndAt(joined) // it has stopped there, and was extended before the reader noticed
	}
	r.judged = recording
	return nil
}

func (r *FrameReader) errTruncated() error {
	return fault.New(fault.Truncated, "recording %d was truncated during the replay; ask for its stop position", r.id)
}

// refill gives the unpacker more batches or padding, or else waits a while for some.
func (r *FrameReader) refill(ctx context.Context, view *plane.View) error {
	if r.detour != nil {
		return r.untilEnded(ctx, r.refillFromOthers)
	}
	reached := r.tap.Cursor().Position
	if reached < view.Readable() || view.Retired {
		chunk, err := r.tap.Read(view)
		if errors.Is(err, store.ErrColdIsSlow) {
			return nil
		}
		// Another member may have a better way to the cold store.
		coldFails := errors.Is(err, fault.Unavailable) && !view.Retired && view.Recording.IsCold(reached)
		if errors.Is(err, fault.Damaged) || coldFails {
			return r.untilEnded(ctx, r.beginDetour)
		}
		if err == nil {
			r.unpacker.Load(chunk.Data, chunk.End)
			r.served.sent.Store(uint64(reached))
		}
		return err
	}

	r.served.sent.Store(uint64(reached))
	recording := view.Recording
	tail, _ := recording.Aeron.ByteAt(reached)
	switch atStop := recording.Stopped && reached >= recording.Stop; {
	case tail > r.Position():
		r.unpacker.PadTo(tail)
		return nil
	case atStop && r.Position() < r.want.End:
		return r.errTruncated()
	case atStop:
		return io.EOF
	}
	return r.untilEnded(ctx, func(ctx context.Context) error {
		if notKeepingUp := r.tap.Await(ctx, view); notKeepingUp != nil {
			return r.beginDetourUnlessCaughtUp(ctx, reached)
		}
		return nil
	})
}

// untilEnded runs something that waits, with a context that also ends with the reader.
func (r *FrameReader) untilEnded(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()
	return do(ctx)
}

// beginDetourUnlessCaughtUp gives up once this member has more than was read. In a failover that comes sooner
// than an answer, if the question has gone to a leader that is frozen.
func (r *FrameReader) beginDetourUnlessCaughtUp(ctx context.Context, reached batch.Position) error {
	asking, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() {
		defer cancel()
		_, _ = r.replica.Await(asking, func(v *plane.View) bool { return v.Readable() > reached })
	})
	if err := r.beginDetour(asking); asking.Err() == nil {
		return err
	}
	return nil
}

// beginDetour asks the cluster for all that is committed after what has been read.
func (r *FrameReader) beginDetour(ctx context.Context) error {
	options := client.ReplayOptions{From: new(r.tap.Cursor())}
	detour, err := r.own.Replay(peer.OnBehalfOf(ctx, r.caller), r.id, options)
	switch {
	case errors.Is(err, fault.Limit): // this member may yet catch up, or repair its files
	case err != nil:
		return err
	case detour.End() > options.From.Position:
		r.detour = detour
		return nil
	default:
		detour.Close()
	}
	wait.Sleep(ctx, detourPause)
	return nil
}

func (r *FrameReader) refillFromOthers(ctx context.Context) error {
	_, next, err := r.detour.NextBatch(peer.OnBehalfOf(ctx, r.caller))
	if errors.Is(err, io.EOF) {
		r.endDetour()
		return nil
	}
	if err != nil {
		return err
	}
	r.served.sent.Store(uint64(r.tap.Cursor().Position))
	r.tap.MoveTo(r.detour.Cursor())
	r.unpacker.Load(next, r.detour.Cursor().Position)
	return nil
}

func (r *FrameReader) endDetour() {
	if r.detour != nil {
		r.detour.Close()
		r.detour = nil
	}
}

// Done is closed when the reader has failed, was stopped or was closed, even if nobody is reading.
func (r *FrameReader) Done() <-chan struct{} { return r.life.Done() }

// Err is nil until Done is closed. It is fault.Stopped if somebody has stopped the replay.
func (r *FrameReader) Err() error {
	if r.life.Err() == nil {
		return nil
	}
	return context.Cause(r.life)
}

// Close ends the replay, and any Read that is waiting. A second call does nothing.
func (r *FrameReader) Close() {
	r.end(errFrameReaderClosed)
	r.release()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.replica == nil {
		return
	}
	r.endDetour()
	r.tap.Close()
	r.replica.Release()
	r.replica = nil
}
