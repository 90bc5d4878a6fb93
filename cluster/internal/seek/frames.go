package seek

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// AnswerFindFrames is AnswerResolve for a replay to an Aeron client.
func (r *Resolver) AnswerFindFrames(ctx context.Context, e *epoch.Epoch, query api.FindFrames) (api.FrameRange, error) {
	c, err := e.Confirm(ctx)
	if err != nil {
		return api.FrameRange{}, err
	}
	if _, err := c.AeronRecording(query.Recording); err != nil {
		return api.FrameRange{}, err
	}
	replica, _, err := e.Whole(ctx, query.Recording)
	if err != nil {
		return api.FrameRange{}, err
	}
	defer replica.Release()
	asOf := r.Plane.Reconciled().Index // before the view, for the reason that open gives
	view := replica.View()
	recording := view.Recording
	if !view.Leading && !recording.Stopped {
		return api.FrameRange{}, epoch.ErrEnded
	}
	end, err := replica.ByteEnd()
	if err != nil {
		return api.FrameRange{}, err
	}
	from, limit, err := rules.FrameRange(recording, query, end.Byte)
	if err != nil {
		return api.FrameRange{}, err
	}
	place, err := replica.FindByte(from)
	switch {
	case err != nil:
		return api.FrameRange{}, err
	case replica.View().Recording.LastSpan().ID != recording.LastSpan().ID:
		return api.FrameRange{}, fault.New(fault.Unavailable,
			"recording %d has changed meanwhile; try again", recording.ID)
	case !place.OnFrame:
		return api.FrameRange{}, fault.New(fault.OutOfRange,
			"position %d of recording %d is inside a frame; use one at which a frame begins", from, recording.ID)
	}
	return api.FrameRange{
		Tag: recording.Tag, AsOf: asOf, Geometry: recording.Aeron.Geometry, Joined: recording.Aeron.Joined,
		From: from, Limit: limit, End: end.Byte,
		Cursor: recording.CursorAt(place.Mark.Position), Before: place.Mark.Byte,
	}, nil
}
