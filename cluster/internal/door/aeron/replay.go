package aeron

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/play"
)

const (
	// tokenLife is as long as a stock client may take to open its second stream.
	tokenLife = 10 * time.Second
	maxTokens = 64
)

func (s *session) replay(ctx context.Context, j job) (int64, error) {
	id, err := j.recording()
	if err != nil {
		return 0, err
	}
	request := play.Request{
		Recording: id,
		Position:  j.request.Position,
		Length:    j.request.Length,
		Channel:   j.request.Channel,
		Stream:    j.streamID(),
		Right:     s.right,
		Failed:    func(cause error) { s.postFailure(j.request.Correlation, cause) },
	}
	if j.request.Token != control.Null {
		if !s.tokens.redeem(j.request.Token, id, time.Now()) {
			return 0, control.Errorf(control.Generic,
				"the replay token is used up, has expired or is for another recording; ask for a new one")
		}
		request.Announce = j.stream.image.AnnounceResponse
	}
	replay, err := s.door.player.Start(ctx, s.caller, s.stream.host(), request)
	return int64(replay), err
}

// mayBeAskedOn reports whether a request may come on another stream than the session's own. A replay over a
// response channel does, since each response stream needs a request stream to be announced on.
func (s *session) mayBeAskedOn(other *requestStream, request *control.Request) bool {
	isReplay := request.Template == control.Replay || request.Template == control.BoundedReplay
	return isReplay && request.Token != control.Null && other.host() == s.stream.host()
}

func (s *session) replayToken(ctx context.Context, j job) (int64, error) {
	id, err := j.recording()
	if err != nil {
		return 0, err
	}
	if _, err := s.door.service.DescribeAeron(ctx, s.caller, id); err != nil {
		return 0, err
	}
	return s.tokens.issue(id, time.Now()), nil
}

func (s *session) stopReplay(_ context.Context, j job) (int64, error) {
	return 0, s.door.player.Stop(s.caller, play.ID(j.request.ID))
}

func (s *session) stopAllReplays(ctx context.Context, j job) (int64, error) {
	const everyRecording = 0
	switch id := j.request.Recording; {
	case id == control.Null:
		return 0, s.door.player.StopAll(ctx, s.caller, everyRecording)
	case id < 1: // there is no such recording, so it has no replays
		return 0, nil
	default:
		return 0, s.door.player.StopAll(ctx, s.caller, catalog.RecordingID(id))
	}
}

// replayTokens has a session's unused tokens, oldest first.
type replayTokens []replayToken

type replayToken struct {
	value     int64
	recording catalog.RecordingID
	expires   time.Time
}

// issue forgets the oldest token if there are too many.
func (t *replayTokens) issue(id catalog.RecordingID, now time.Time) int64 {
	if len(*t) == maxTokens {
		*t = slices.Delete(*t, 0, 1)
	}
	token := replayToken{value: unguessable(), recording: id, expires: now.Add(tokenLife)}
	*t = append(*t, token)
	return token.value
}

// redeem uses a token up, and reports whether it was good for the recording.
func (t *replayTokens) redeem(value int64, id catalog.RecordingID, now time.Time) bool {
	at := slices.IndexFunc(*t, func(token replayToken) bool { return token.value == value })
	if at < 0 {
		return false
	}
	token := (*t)[at]
	*t = slices.Delete(*t, at, at+1)
	return token.recording == id && now.Before(token.expires)
}
