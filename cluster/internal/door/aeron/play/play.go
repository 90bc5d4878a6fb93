// Package play serves the replays that Aeron clients ask a member for. Each takes a recording's frames from the
// service, and sends them as a stream that has the recording's geometry and positions.
package play

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"sync"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/sockets"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

// ID names a replay on one member. Clients take its low 32 bits for the stream's session id.
type ID int64

// Config is what a Player uses.
type Config struct {
	Service *service.Service
	Sockets *sockets.Pool
	Log     zerolog.Logger
}

// Request is a client's request for a replay.
type Request struct {
	Recording catalog.RecordingID
	// Position is -1 for the start. Length is -1 to follow the recording, and -2 to end at its present end.
	Position catalog.BytePosition
	Length   int64
	Channel  string
	Stream   catalog.StreamID

	// Right, if set, stops the replay when it ends, as it does when the caller's token is withdrawn.
	Right context.Context
	// Announce tells the client of a stream on a response channel. Without it, such a channel is refused.
	Announce func(*udp.Sender)
	// Failed, if set, is told why a replay that had started did not reach its end, unless it was stopped.
	Failed func(error)
}

// Player has one member's replays. It is safe for concurrent use.
type Player struct {
	config  Config
	running sync.WaitGroup

	mu      sync.Mutex
	replays map[ID]*replay
	number  int32 // of the newest replay
	closed  bool
}

// New returns a player with no replays.
func New(config Config) *Player {
	// A client that has moved to another member must not stop a stranger's replay there by its old id.
	return &Player{config: config, replays: map[ID]*replay{}, number: udp.RandomID()}
}

// Start checks a request and returns without waiting for a receiver, since a client may subscribe only once it
// has the id. ctx bounds only that.
func (p *Player) Start(ctx context.Context, caller service.Caller, requester netip.Addr, request Request) (ID, error) {
	channel, err := uri.Parse(request.Channel)
	if err != nil {
		return 0, err
	}
	if channel.Mode == uri.Response && request.Announce == nil {
		return 0, fault.New(fault.Invalid, "a replay on a response channel needs a replay token; "+
			"start it with ReplayParams that name the subscription's registration id")
	}
	stream := frame.Stream{SessionID: catalog.SessionID(udp.RandomID()), StreamID: request.Stream}
	if channel.SessionID != nil {
		stream.SessionID = *channel.SessionID
	}

	reader, err := p.config.Service.OpenFrameReader(ctx, caller, service.FrameRequest{
		Recording: request.Recording, Position: request.Position, Length: request.Length,
		Stream: stream.StreamID, Session: stream.SessionID,
	})
	if err != nil {
		return 0, withAeronCode(err)
	}
	config := udp.SenderConfig{Stream: stream, Geometry: reader.Geometry(), Start: reader.Position()}
	sender, err := p.config.Sockets.Send(ctx, channel, requester, config)
	if err != nil {
		reader.Close()
		return 0, withAeronCode(err)
	}

	r := &replay{
		request: request, owner: caller.Name, reader: reader, sender: sender, marksEnd: channel.EndOfStream,
		ended: make(chan struct{}),
	}
	id, err := p.launch(r)
	if err != nil {
		reader.Close()
		sender.Close()
		return 0, err
	}
	if channel.Mode == uri.Response {
		request.Announce(sender)
	}
	return id, nil
}

// withAeronCode gives a refusal the number that Aeron has for it, where its own code does not say which.
func withAeronCode(err error) error {
	switch {
	case errors.Is(err, service.ErrNothingToReplay):
		return control.Errorf(control.EmptyRecording, "%v", err)
	case errors.Is(err, fault.Limit):
		return control.Errorf(control.MaxReplays, "%v", err)
	}
	return err
}

func (p *Player) launch(r *replay) (ID, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A replay that has sent everything gives up its place among max_replays, but keeps a buffer while it lingers.
	most := 2 * p.config.Service.Readers.Limit()
	switch {
	case p.closed:
		return 0, peer.ErrStopping
	case len(p.replays) >= most:
		return 0, control.Errorf(control.MaxReplays, "%s has %d Aeron replays that are running or lingering, "+
			"which is its limit; stop one, shorten their linger or raise max_replays", p.config.Service.Self.Name, most)
	}
	p.number = (p.number + 1) & math.MaxInt32
	id := ID(p.number)<<32 | ID(uint32(r.sender.Stream().SessionID))
	ctx, stop := context.WithCancelCause(context.Background())
	r.stop = stop
	p.replays[id] = r
	p.running.Go(func() {
		if err := r.run(ctx); err != nil {
			p.report(r.request, err)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.replays, id)
	})
	return id, nil
}

func (p *Player) report(request Request, err error) {
	p.config.Log.Debug().Err(err).Uint64("recording", uint64(request.Recording)).Msg("an Aeron replay has failed")
	if request.Failed != nil {
		request.Failed(err)
	}
}

// Stop ends a replay. One that is unknown may just have ended, which is no error.
func (p *Player) Stop(caller service.Caller, id ID) error {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return err
	}
	for _, r := range p.where(func(other ID, _ *replay) bool { return other == id }) {
		switch role := p.roleOver(caller, r); {
		case role == access.Anyone: // for this caller there is no such replay
		case role >= access.Admin || r.owner == caller.Name:
			r.abort()
		default:
			return access.Caller{Name: caller.Name, Role: role}.Needs(access.Admin)
		}
	}
	return nil
}

// StopAll ends the Aeron replays of a recording, or of all if it is 0. For an admin those are everybody's, on every
// member. For any other caller they are its own, on this member.
func (p *Player) StopAll(ctx context.Context, caller service.Caller, recording catalog.RecordingID) error {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return err
	}
	chosen := p.where(func(_ ID, r *replay) bool {
		isNamed := recording == 0 || r.request.Recording == recording
		role := p.roleOver(caller, r)
		return isNamed && (role >= access.Admin || role >= access.Read && r.owner == caller.Name)
	})
	for _, r := range chosen {
		r.abort()
	}
	if caller.Role < access.Admin {
		return nil
	}
	return p.config.Service.StopAeronReplays(ctx, caller, recording)
}

func (p *Player) roleOver(caller service.Caller, r *replay) access.Role {
	return caller.RoleOnRecording(p.config.Service.Store.Applied(), r.request.Recording)
}

func (p *Player) where(meets func(ID, *replay) bool) (found []*replay) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, r := range p.replays {
		if meets(id, r) {
			found = append(found, r)
		}
	}
	return found
}

// Count is how many replays are running or lingering.
func (p *Player) Count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.replays)
}

// Close stops every replay, and waits for that.
func (p *Player) Close() {
	p.mu.Lock()
	p.closed = true
	for _, r := range p.replays {
		r.stop(errStopped)
	}
	p.mu.Unlock()
	p.running.Wait()
}
