package replicate

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/remote"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/sockets"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
)

const (
	// replayLimit is how long the source has to begin a replay that it has agreed to.
	replayLimit = 10 * time.Second
	// changeLimit bounds a change of the catalog that must not be given up half way. A member that is stopping
	// has only lastChance.
	changeLimit = time.Minute
	lastChance  = 2 * time.Second
)

// errStoppedElsewhere ends a replication whose copy somebody has stopped. It is no failure.
var errStoppedElsewhere = errors.New("the copy was stopped")

// copying is one replication. Its goroutine owns it.
type copying struct {
	config  Config
	id      ID
	asker   Asker
	request control.Request
	plan    plan
	lease   *sockets.Lease

	// These are set as it goes on.
	archive  *remote.Archive
	original *control.Descriptor
	// recording is the copy, and extended is set once that has been made active.
	recording catalog.RecordingID
	extended  bool
	// synced is set if the copy has reached the end of a stopped source.
	synced bool
}

// run copies until ctx ends or there is no more. stop ends ctx.
func (c *copying) run(ctx context.Context, stop context.CancelCauseFunc) error {
	if c.plan.into != nil {
		c.recording = c.plan.into.ID
	}
	if err := c.connect(ctx, stop); err != nil {
		return err
	}
	var err error
	if c.original, err = c.archive.Describe(ctx, c.request.Recording); err != nil {
		return fromSource(err)
	}
	if c.synced = c.isSyncedAlready(); c.synced {
		return nil
	}
	from, err := c.begin(ctx)
	if err != nil {
		return err
	}

	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watching.Go(func() {
		if c.awaitStop(ctx) {
			stop(errStoppedElsewhere)
		}
	})

	end, err := c.copyFrom(ctx, from)
	c.synced = c.original.Stop != control.Null && end == c.original.Stop
	return err
}

func (c *copying) connect(ctx context.Context, stop context.CancelCauseFunc) (err error) {
	c.archive, err = remote.Connect(ctx, remote.Config{
		Socket: c.lease.Socket, Address: c.plan.source, Stream: catalog.StreamID(c.request.Stream),
		ResponseControl: c.plan.responseControl, Credentials: c.request.Credentials,
		Name: "tapedeck-" + c.config.Service.Self.Name,
		OnNews: func(news control.Message) {
			if response, isResponse := news.(*control.Response); isResponse {
				stop(fromSource(response.Err()))
			}
		},
	})
	if err != nil {
		return control.Errorf(control.ReplicationConnectionFailure, "cannot connect to the source: %v", err)
	}
	return nil
}

// fromSource keeps the code of the source's error, and says whose it is.
func fromSource(err error) error {
	if refusal, isRefusal := errors.AsType[*control.Error](err); isRefusal {
		return control.Errorf(refusal.Code, "the source: %s", refusal.Text)
	}
	return control.Errorf(control.ReplicationConnectionFailure, "the source: %v", err)
}

func (c *copying) geometry() catalog.Geometry {
	return catalog.Geometry{
		TermLength: c.original.TermLength, MTU: c.original.MTU, InitialTermID: c.original.InitialTermID,
	}
}

// isSyncedAlready compares only the ends, as a stock archive does.
func (c *copying) isSyncedAlready() bool {
	into := c.plan.into
	return into != nil && into.Stop == c.original.Stop && into.Aeron.Geometry == c.geometry() &&
		into.Stream == catalog.StreamID(c.original.Stream)
}

// begin makes the copy active, and returns the position from which it needs frames.
func (c *copying) begin(ctx context.Context) (catalog.BytePosition, error) {
	session := c.original.StreamSession
	if c.request.StreamSession != control.Null {
		session = c.request.StreamSession
	}
	// Giving up in the middle could leave an active recording that nobody knows of.
	ctx, cancel := unhurried(ctx)
	defer cancel()
	id, from, err := c.config.Service.BeginAeronCopy(ctx, c.asker.Caller, api.AeronCopy{
		Into: c.recording, Stream: catalog.StreamID(c.original.Stream), Geometry: c.geometry(),
		Session: catalog.SessionID(session), Source: c.original.SourceIdentity, Channel: c.original.OriginalChannel,
		Start: c.original.Start, Copier: catalog.Copier{Member: c.config.Service.Self.ID(), Replication: int64(c.id)},
	})
	if err != nil {
		return 0, err
	}
	c.recording, c.extended = id, true
	if c.plan.into == nil {
		c.signal(control.SignalReplicate, from)
	}
	c.signal(control.SignalExtend, from)
	return from, nil
}

// unhurried returns a context that outlasts ctx, though not by much if the member is stopping.
func unhurried(ctx context.Context) (context.Context, context.CancelFunc) {
	lasting, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeLimit)
	unwatch := context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), fault.Unavailable) {
			time.AfterFunc(lastChance, cancel)
		}
	})
	return lasting, func() {
		unwatch()
		cancel()
	}
}

// awaitStop reports whether somebody has stopped the copy before ctx ended. Its writer would learn of that only with
// the next frame, which an idle source may never send.
func (c *copying) awaitStop(ctx context.Context) bool {
	for now := c.config.Service.Store.Applied(); ; {
		if r := now.Recordings.Get(c.recording); r == nil || r.Stopped || r.Has(catalog.IsEnding) {
			return true
		}
		var err error
		if now, err = c.config.Service.AwaitCatalog(ctx, c.asker.Caller, now.Index); err != nil {
			return false
		}
	}
}

// copyFrom records a replay from the source, and returns how far the copy reaches.
func (c *copying) copyFrom(ctx context.Context, from catalog.BytePosition) (catalog.BytePosition, error) {
	request := control.NewRequest(control.Replay)
	request.Recording, request.Stream, request.Position = c.request.Recording, c.original.Stream, from
	request.Length, request.IOSize = control.FollowToStop, c.request.IOSize
	wantsPart := c.request.Position != control.Null
	if wantsPart {
		request.Length = int64(c.request.Position - from)
	}
	if from == c.original.Stop || wantsPart && request.Length <= 0 {
		return from, nil
	}

	receiver, finish, err := c.openReplay(ctx, request)
	if err != nil {
		return from, fromSource(err)
	}
	defer finish()
	image, err := c.awaitImage(ctx, receiver)
	if err != nil {
		return from, err
	}
	end, err := c.config.Recorder.Record(ctx, c.asker.Caller, image, c.recording)
	switch {
	case errors.Is(err, udp.ErrSilent):
		return end, fromSource(fmt.Errorf("its replay has fallen silent at position %d", end))
	case errors.Is(err, udp.ErrRevoked):
		return end, control.Errorf(control.Generic, "the source has stopped its replay at position %d", end)
	case err == nil && !wantsPart && end < c.original.Stop:
		return end, control.Errorf(control.Generic, "the copy ends at position %d, with the last whole message that "+
			"the source sent, and not at %d", end, c.original.Stop)
	}
	return end, err
}

// openReplay asks the source for the replay. finish stops that, and lets go of the receiver.
func (c *copying) openReplay(ctx context.Context, request *control.Request) (_ *udp.Receiver, finish func(), _ error) {
	channel := c.plan.channel
	receiving := udp.ReceiverConfig{
		StreamID: catalog.StreamID(request.Stream), Control: c.plan.replayControl,
		GroupTag: channel.GroupTag, Window: channel.ReceiverWindow, ManualCommit: true,
	}
	if channel.Mode == uri.Response {
		replay, err := c.archive.ReplayOverResponse(ctx, request, c.plan.replayControl, receiving)
		if err != nil {
			return nil, nil, err
		}
		return replay.Receiver, func() { c.stopReplay(replay.ID, replay.Close) }, nil
	}

	// Only the source learns the session id, so nobody else can feed the copy.
	receiving.SessionID = new(catalog.SessionID(udp.RandomID()))
	channel, err := channel.With("session-id", strconv.Itoa(int(*receiving.SessionID)))
	if err == nil && !channel.EndOfStream {
		channel, err = channel.With("eos", "true")
	}
	if err == nil && channel.Mode == uri.Unicast {
		channel, err = channel.With("endpoint", c.lease.Socket.Address().String())
	}
	if err == nil && channel.Mode == uri.Dynamic {
		channel, err = channel.With("control-mode", "dynamic") // a sender does not infer it, as a receiver does
	}
	if err != nil {
		return nil, nil, err
	}
	request.Channel = channel.String()
	receiver, err := c.lease.Socket.Receive(receiving)
	if err != nil {
		return nil, nil, err
	}
	id, err := c.archive.Ask(ctx, request)
	if err != nil {
		receiver.Close()
		return nil, nil, err
	}
	return receiver, func() { c.stopReplay(id, receiver.Close) }, nil
}

func (c *copying) stopReplay(id int64, letGo func()) {
	request := control.NewRequest(control.StopReplay)
	request.ID = id
	_ = c.archive.Tell(request) // a replay also ends when its receiver has been silent for a while
	letGo()
}

func (c *copying) awaitImage(ctx context.Context, receiver *udp.Receiver) (*udp.Image, error) {
	late := fromSource(fmt.Errorf("its replay has not arrived within %v; check that it can reach %v",
		replayLimit, c.lease.Socket.Address()))
	ctx, cancel := context.WithTimeoutCause(ctx, replayLimit, late)
	defer cancel()
	image, err := receiver.Accept(ctx)
	if err == nil && image.Geometry() != c.geometry() {
		return nil, control.Errorf(control.InvalidExtension, "the source replays with %+v, but describes its "+
			"recording with %+v; leave the geometry out of the replication channel", image.Geometry(), c.geometry())
	}
	return image, err
}

// conclude stops the copy, and only then tells the client, so that it can replay all of it at once.
func (c *copying) conclude(ctx context.Context, failure error) {
	cause := context.Cause(ctx)
	if failure != nil && cause != nil {
		failure = cause
	}
	// If another has stopped the copy, it may be active again by now, and no longer this replication's.
	stoppedElsewhere := errors.Is(cause, errStoppedElsewhere) || errors.Is(failure, fault.Stopped)
	notOurs := stoppedElsewhere || errors.Is(failure, fault.Fenced)
	if stoppedElsewhere || errors.Is(failure, errStopped) {
		failure = nil
	}

	end := catalog.BytePosition(control.Null)
	if c.extended {
		var err error
		if end, err = c.stopCopy(ctx, notOurs); err != nil {
			failure = errors.Join(failure, fmt.Errorf("recording %d may still be active: %w", c.recording, err))
		}
	}
	if failure != nil {
		c.report(failure)
	}
	if c.synced {
		c.signal(control.SignalSync, c.original.Stop)
	}
	c.signal(control.SignalReplicateEnd, control.Null)
	if end != control.Null {
		c.signal(control.SignalStop, end)
	}
	if c.archive != nil {
		c.archive.Close(context.WithoutCancel(ctx))
	}
}

// stopCopy returns the copy's stop position.
func (c *copying) stopCopy(ctx context.Context, notOurs bool) (catalog.BytePosition, error) {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	if !notOurs {
		if _, err := c.config.Service.StopAeron(ctx, c.asker.Caller, c.recording); err != nil {
			return control.Null, err
		}
	}
	positions, err := c.config.Service.AeronPositions(ctx, c.asker.Caller, c.recording)
	if err != nil {
		return control.Null, nil // it has stopped, and was perhaps purged too
	}
	return positions.End.Byte, nil
}

func (c *copying) report(failure error) {
	if c.extended {
		failure = fmt.Errorf("%w; recording %d has what was copied, so replicate into it to go on",
			failure, c.recording)
	}
	if !errors.Is(failure, peer.ErrStopping) {
		c.config.Log.Warn().Err(failure).Stringer("source", c.plan.source).
			Int64("source_recording", c.request.Recording).Uint64("recording", uint64(c.recording)).
			Msg("a replication from an Aeron archive has failed")
	}
	c.asker.Failed(c.id, failure)
}

func (c *copying) signal(kind control.SignalKind, position catalog.BytePosition) {
	recording := int64(c.recording)
	if c.recording == 0 {
		recording = control.Null
	}
	c.asker.Signal(&control.Signal{
		Correlation: control.CorrelationID(c.id), Recording: recording, Subscription: control.Null,
		Position: position, Kind: kind,
	})
}
