package service

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/framed"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
)

// OpenFrameWriter makes this member the writer of an active recording of Aeron frames, and fences the one before.
// onCommit may be nil; see framed.Config. ctx bounds only the opening. Any member answers.
func (s *Service) OpenFrameWriter(
	ctx context.Context, caller Caller, id catalog.RecordingID, onCommit func(catalog.BytePosition),
) (*framed.Writer, error) {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return nil, err
	}
	recording, err := s.Store.Applied().AeronRecording(id)
	if err != nil || recording.Stopped {
		// This member may not have heard yet of the start or the extension.
		if err := s.Leadership.AwaitLeadersCatalog(ctx); err != nil {
			return nil, fault.From(err, fault.Unavailable)
		}
		if recording, err = s.Store.Applied().AeronRecording(id); err != nil {
			return nil, err
		}
	}
	if !recording.TakesFrames() {
		return nil, fault.New(fault.Conflict,
			"recording %d is a native one, which Aeron clients can only replay; start a new recording", id)
	}
	return framed.Open(peer.OnBehalfOf(ctx, caller.Caller), s.Own, framed.Config{
		Recording:   id,
		Geometry:    recording.Aeron.Geometry,
		SegmentSize: recording.SegmentSize,
		OnCommit:    onCommit,
		End: func(ctx context.Context) (catalog.Mark, error) {
			positions, err := s.AeronPositions(ctx, caller, id)
			return positions.End, err
		},
		CommitTail: func(ctx context.Context, generation catalog.Index, tail catalog.Mark) error {
			return s.CommitAeronTail(ctx, caller, id, api.AeronTail{Generation: generation, Tail: tail})
		},
	})
}
