package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/aerontest"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

const (
	// FeedChannel is the alias of a Feed's channel.
	FeedChannel = desk + "feed"
	// feedPatience outlasts every fault, so that a publisher never gives up on its receiver.
	feedPatience = 10 * time.Minute
	// doorPatience is how long an Aeron client waits for a member, before it turns to another.
	doorPatience = 3 * time.Second
)

// Feed is an Aeron application. It publishes over dynamic MDC, and replays what was recorded.
type Feed struct {
	*Journal
	Host aerontest.Host
	Keys Keys
	// Reader finds the doors and the recordings.
	Reader *client.Client
	// Gap and Calls are as in a Lane.
	Gap   time.Duration
	Calls context.Context

	publisher *aerontest.Publisher
}

// Open binds the channel, until the calls end.
func (f *Feed) Open() (err error) {
	f.With(func(h *check.History) { h.Levels[FeedChannel] = 0 })
	if f.publisher, err = f.Host.Publisher(); err == nil {
		context.AfterFunc(f.Calls, f.publisher.Close)
	}
	return err
}

// withSession connects to any member that is up.
func (f *Feed) withSession(random *rand.Rand, token string, use func(*aerontest.Session, client.Member) error) error {
	status, err := f.Reader.Status(client.PrimaryOnly(f.Calls))
	if err != nil {
		return err
	}
	var doors []client.Member
	for _, m := range status.Members {
		if m.Aeron != "" {
			doors = append(doors, m)
		}
	}
	if len(doors) == 0 {
		return &client.Error{Code: client.ErrUnavailable, Message: "the status names no Aeron door"}
	}
	door := Pick(random, doors)
	session, err := f.Host.Connect(f.Calls, door.Aeron, token, doorPatience)
	if err != nil {
		return err
	}
	defer session.Close(f.Calls)
	return use(session, door)
}

// Publish runs one session after another.
func (f *Feed) Publish(ctx context.Context, random *rand.Rand) {
	record := func(session *aerontest.Session, _ client.Member) error {
		return session.Record(f.Calls, f.publisher.Channel(FeedChannel))
	}
	for Pause(ctx, random, 300*time.Millisecond) {
		// A switch ends the subscription, so the application begins again at the other site.
		calls, cancel := f.untilSwitched(f.Calls)
		if err := f.withSession(random, f.Keys.Aeron, record); err == nil || errors.Is(err, client.ErrConflict) {
			f.publish(ctx, calls, random)
		}
		cancel()
	}
}

func (f *Feed) publish(ctx, calls context.Context, random *rand.Rand) {
	noted := check.Stream{Interval: check.Interval{Call: f.Now()}, Session: int(f.publishers.Add(1))}
	// The smallest term lets the publisher get only a few messages ahead of the commit.
	termLength := Pick(random, []int32{64 << 10, 64 << 10, 1 << 20})
	stream, err := f.publisher.Begin(catalog.SessionID(noted.Session), termLength, feedPatience)
	if err != nil {
		return // the calls have ended
	}
	for number := range 50 + random.IntN(600) {
		if err != nil || random.IntN(3) == 0 && !Pause(ctx, random, f.Gap) {
			break
		}
		message := check.Framed{Message: check.Message{Publisher: noted.Session, Number: number}}
		data := payload(message.Message)
		if len(data) > stream.MaxMessage() {
			continue
		}
		var end client.BytePosition
		if end, err = stream.Send(calls, data); err == nil {
			message.End = check.BytePosition(end)
			noted.Sent = append(noted.Sent, message)
		}
	}
	err = cmp.Or(err, stream.Finish(calls))
	noted.Return = f.Now()
	noted.Outcome, noted.Error = outcomeOf(err)
	f.With(func(h *check.History) { h.Streams = append(h.Streams, noted) })
}

// Replay keeps asking members for the position of a recording, mostly the newest, and replays it up to there. In a
// secured round, an application of another team sometimes asks too.
func (f *Feed) Replay(ctx context.Context, random *rand.Rand) {
	for Pause(ctx, random, 2*time.Second) {
		all, err := f.List(f.Reader)
		if err != nil || len(all) == 0 {
			continue
		}
		recording := Pick(random, []client.Recording{all[len(all)-1], all[len(all)-1], Pick(random, all)})
		if f.Keys.Secured() && random.IntN(5) == 0 {
			f.trespass(random, recording.ID)
		} else if recording.State != client.RecordingBlocked {
			_ = f.playThroughDoor(random, recording) // the history has the outcome, once there is a session
		}
	}
}

// List returns the feed's recordings.
func (f *Feed) List(c *client.Client) ([]client.Recording, error) {
	return c.List(client.PrimaryOnly(f.Calls), client.Filter{Channel: FeedChannel})
}

func (f *Feed) trespass(random *rand.Rand, id client.RecordingID) {
	token, trespass := f.Keys.AeronOutsider, check.Trespass{Caller: "the Aeron outsider", Due: check.NotFound}
	if random.IntN(2) == 0 {
		token, trespass = f.Keys.Root.Token, check.Trespass{Caller: "a token of the main port", Due: check.Unauthorized}
	}
	trespass.What, trespass.Call = "an Aeron recording's position", f.Now()
	err := f.withSession(random, token, func(session *aerontest.Session, _ client.Member) error {
		_, err := session.Position(f.Calls, id)
		return err
	})
	trespass.Told = fmt.Sprint(err)
	f.noteTrespass(trespass, err)
}

func (f *Feed) playThroughDoor(random *rand.Rand, r client.Recording) error {
	return f.withSession(random, f.Keys.Aeron, func(session *aerontest.Session, door client.Member) error {
		call := f.Now()
		position, err := session.Position(f.Calls, r.ID)
		if err != nil {
			return err
		}
		take := takeOf(r, f.Since(call))
		take.End = check.BytePosition(position)
		f.With(func(h *check.History) { h.Takes = append(h.Takes, take) })
		if position == r.Aeron.Start {
			return nil
		}
		playback := playbackOf(take, "the door of "+door.Name)
		end, err := session.Replay(f.Calls, r.ID, r.Aeron.Start, position, func(data []byte) { see(&playback, data) })
		playback.End = check.BytePosition(end)
		f.notePlayback(playback, err)
		return err
	})
}

func takeOf(r client.Recording, during check.Interval) check.Take {
	take := check.Take{
		Interval: during, Recording: check.Recording(r.ID), Session: int(r.Aeron.Session),
		Start: check.BytePosition(r.Aeron.Start), End: check.BytePosition(r.Aeron.End),
	}
	for _, loss := range r.PossibleLosses {
		take.Short = take.Short || loss.Cause != ""
	}
	return take
}

func playbackOf(take check.Take, through string) check.Playback {
	return check.Playback{
		Interval: take.Interval, Recording: take.Recording, Through: through, Until: take.End, Final: take.Final,
	}
}

func see(playback *check.Playback, data []byte) {
	message, intact := identify(data)
	playback.Seen, playback.Garbled = append(playback.Seen, message), playback.Garbled || !intact
}

func (f *Feed) notePlayback(playback check.Playback, err error) {
	playback.Return = f.Now()
	playback.Outcome, playback.Error = outcomeOf(err)
	f.With(func(h *check.History) { h.Playbacks = append(h.Playbacks, playback) })
}

// Stopped returns the feed's recordings, or an error while one of them is active.
func (f *Feed) Stopped(c *client.Client) ([]client.Recording, error) {
	all, err := f.List(c)
	for _, r := range all {
		if isActive(r) {
			return nil, fmt.Errorf("recording %d of the feed is %s", r.ID, r.State)
		}
	}
	return all, err
}

// NoteFinal enters the recordings once all are stopped, and replays each through some member's door.
func (f *Feed) NoteFinal(random *rand.Rand, all []client.Recording) error {
	for _, r := range all {
		take := takeOf(r, f.Since(f.Now()))
		take.Final = true
		f.With(func(h *check.History) { h.Takes = append(h.Takes, take) })
		if err := f.playThroughDoor(random, r); err != nil {
			return fmt.Errorf("the last replay of Aeron recording %d: %w", r.ID, err)
		}
	}
	return nil
}

// ReadCopy reads stopped recordings as plain messages, from one member unless that is empty.
func (f *Feed) ReadCopy(c *client.Client, all []client.Recording, member, copyOf string) {
	for _, r := range all {
		playback := playbackOf(takeOf(r, f.Since(f.Now())), copyOf)
		playback.Final = true
		reader, err := c.Replay(f.Calls, r.ID, client.ReplayOptions{Member: member})
		if err == nil {
			for message, failure := range reader.Messages(f.Calls) {
				if err = failure; err == nil {
					see(&playback, message.Data)
				}
			}
			reader.Close()
		}
		f.notePlayback(playback, err)
	}
}
