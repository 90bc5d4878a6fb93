package record

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// holdEvery is how often a stream tries again while the disks are full, or its recording is blocked.
const holdEvery = time.Second

// errRecordingOver means that the recording has stopped, or takes another publisher's frames by now.
var errRecordingOver = fault.New(fault.Stopped, "the recording has stopped")

// stream is one publisher's session on its way into one recording.
type stream struct {
	recorder *Recorder
	service  *service.Service
	inlet    *inlet
	session  catalog.SessionID
	geometry catalog.Geometry
	source   netip.AddrPort
	began    time.Time
	log      zerolog.Logger

	cancel      context.CancelFunc
	resumed     chan struct{} // closed once the stream has an image
	noteResumed func()
	// watched is the recording once it is known, for the inlet's goroutine.
	watched atomic.Uint64

	// The rest belongs to the goroutine in run.
	recording catalog.RecordingID // 0 until the session has joined
	// image stays open between two writers. Its status messages stay at the commit, and so hold the publisher.
	image   *udp.Image
	started bool                  // the image has been read from, so that another writer needs another image
	claim   catalog.Index         // the generation of this stream's newest claim
	fenced  bool                  // another member has claimed the producer since
	sent    catalog.BytePosition  // how far the earlier images knew the publisher to be
	fullAt  *catalog.BytePosition // where the recording stood when the client was last told of a full disk
	failed  bool                  // the recording ends before the stream does
	refusal string                // why the session is to get no new recording
}

func newStream(in *inlet, session catalog.SessionID, geometry catalog.Geometry) *stream {
	st := &stream{
		recorder: in.recorder, service: in.recorder.service, inlet: in, session: session, geometry: geometry,
		log: in.subscription.log.With().Int32("session", int32(session)).Logger(), resumed: make(chan struct{}),
		began: time.Now(),
	}
	st.noteResumed = sync.OnceFunc(func() { close(st.resumed) })
	return st
}

// run records the session until its recording has stopped or ctx ends. Whatever else goes wrong, the stream begins
// again from the committed position, just as another member would.
func (st *stream) run(ctx context.Context) {
	defer st.noteResumed()
	giveBack, shortage := st.recorder.memory.take(st.geometry)
	defer giveBack()
	if st.recording == 0 && !st.join(ctx, shortage) {
		return
	}
	st.log = st.log.With().Uint64("recording", uint64(st.recording)).Logger()
	st.recorder.streams.Add(1)
	defer st.recorder.streams.Add(-1)
	defer st.letGo()
	st.watched.Store(uint64(st.recording))

	for st.isActive() && ctx.Err() == nil {
		err := st.attempt(ctx)
		if err != nil && ctx.Err() == nil {
			wait.Sleep(ctx, st.pauseAfter(ctx, err))
		}
	}
}

// join puts the session's recording into the catalog. Until then the publisher gets no status message.
func (st *stream) join(ctx context.Context, shortage error) (joined bool) {
	if shortage != nil {
		st.image.Refuse(shortage.Error()) // first, since until then it keeps what arrives
		st.report(ctx, control.MaxRecordings, shortage.Error())
		return false
	}
	request := api.AeronJoin{
		Subscription: st.inlet.subscription.entry.ID, Session: st.session, Source: st.source.String(),
		Geometry: st.geometry, At: st.image.JoinPosition(), Newest: st.service.Store.Applied().LastRecording,
	}
	for {
		id, err := st.service.JoinAeron(ctx, st.recorder.self(), request)
		switch {
		case err == nil:
			st.recording = id
			return true
		case ctx.Err() != nil, errors.Is(err, fault.Stopped):
			st.image.Close() // a publisher that is still there is heard afresh
		case isTransient(err):
			wait.Sleep(ctx, retryEvery)
			continue
		case control.CodeOf(err) == control.UnknownSubscription:
			st.image.Refuse("")
		default: // the service has told the client
			st.log.Warn().Err(err).Msg("refused an Aeron publisher")
			st.image.Refuse(err.Error())
		}
		return false
	}
}

// isActive reports whether this member's catalog has the recording take this session's frames.
func (st *stream) isActive() bool {
	r, err := st.service.Store.Applied().Recording(catalog.RecordingID(st.watched.Load()))
	return err == nil && !isOver(r) &&
		r.Aeron.Subscription == st.inlet.subscription.entry.ID && r.Aeron.Session == st.session
}

// isOver reports whether a recording has stopped, or the catalog has decided that it will.
func isOver(r *catalog.Recording) bool { return r.Stopped || r.Aeron.Ending != nil }

// checkCatalog ends the stream if its recording has stopped. It is for the inlet's goroutine.
func (st *stream) checkCatalog() {
	if st.watched.Load() != 0 && !st.isActive() {
		st.cancel()
	}
}

// attempt claims the recording, and feeds it until the stream ends or the writer fails.
func (st *stream) attempt(ctx context.Context) error {
	if err := st.awaitTurn(ctx); err != nil {
		return err
	}
	p, err := st.recorder.openPump(ctx, st.recorder.self(), st.recording)
	if err != nil {
		return err
	}
	defer p.writer.Abandon()
	st.claim, st.fenced = p.writer.Generation(), false
	// The recording may have been stopped, and extended by another publisher, without this member's knowledge.
	if _, err := st.service.AwaitCatalog(ctx, st.recorder.self(), st.claim-1); err != nil {
		return err
	}
	if !st.isActive() {
		return errRecordingOver
	}
	if err := st.receiveFrom(p.writer.Committed()); err != nil {
		return err
	}
	p.image.Store(st.image)

	err = p.run(ctx)
	for errors.Is(err, udp.ErrSilent) && !st.recorder.wasLedThroughSilence() {
		err = p.run(ctx)
	}
	if errors.Is(err, fault.DiskFull) {
		st.reportFullDisk(ctx, p.writer.Committed(), err)
	}
	return st.conclude(ctx, p.writer, err)
}

// receiveFrom makes the stream's image begin at a position, and has the publisher told so.
func (st *stream) receiveFrom(position catalog.BytePosition) error {
	defer st.noteResumed()
	isUnused := st.image != nil && !st.started && st.image.JoinPosition() == position
	st.started = true
	if isUnused {
		st.image.Start()
		return nil
	}
	if st.image != nil {
		_, sent := st.image.Missing()
		st.sent = max(st.sent, sent)
	} else {
		st.log.Info().Int64("position", int64(position)).Msg("taking over an Aeron stream")
	}
	image, err := st.inlet.receiver.Resume(st.session, st.geometry, position, st.source)
	if err == nil {
		st.image = image
	}
	return err
}

// pauseAfter notes why an attempt has failed, and returns how long to wait before the next.
func (st *stream) pauseAfter(ctx context.Context, err error) time.Duration {
	st.log.Debug().Err(err).Msg("an Aeron stream begins again from its commit")
	switch {
	case errors.Is(err, fault.Fenced):
		st.fenced = true
		return retryEvery
	case isTransient(err):
		return retryEvery
	case errors.Is(err, fault.DiskFull) && st.fullAt == nil:
		st.reportFullDisk(ctx, -1, err)
	}
	return holdEvery
}

// reportFullDisk tells the client once for each position at which the recording stands still. The recording stays
// active, so nothing is lost if the publisher waits.
func (st *stream) reportFullDisk(ctx context.Context, at catalog.BytePosition, cause error) {
	if st.fullAt != nil && *st.fullAt == at {
		return
	}
	st.fullAt = &at
	text := fault.New(fault.DiskFull, "recording %d holds its publisher back until there is room: %v", st.recording, cause)
	st.report(ctx, control.StorageSpace, text.Error())
}

// report sends the subscription's client a late error.
func (st *stream) report(ctx context.Context, code control.ErrorCode, text string) {
	st.log.Warn().Str("error", text).Msg("cannot record an Aeron stream")
	request := api.AeronReport{Subscription: st.inlet.subscription.entry.ID, Code: code, Text: text}
	if err := st.service.ReportAeron(ctx, st.recorder.self(), request); err != nil {
		st.log.Debug().Err(err).Msg("could not tell the Aeron client")
	}
}

// letGo closes the image. It says "leaving" only if the recording has stopped under this stream's own claim: that
// word makes the publisher forget the receiver id, which another member may be using by now.
func (st *stream) letGo() {
	if st.image == nil {
		return
	}
	r, err := st.service.Store.Applied().Recording(st.recording)
	endsHere := err == nil && isOver(r) && r.Claims[catalog.AeronProducer].Generation == st.claim
	switch {
	case endsHere && st.refusal != "":
		st.image.Refuse(st.refusal)
	case endsHere && !st.failed:
		st.image.Leave()
	case !st.isActive(): // the session may go on in a new recording
		st.image.Close()
	default:
		// Another member takes over, and the image closes with its receiver. Any sooner, the next datagram would
		// be of an unknown session, and asking for its SETUP would make the publisher stand still for 5 s.
	}
}
