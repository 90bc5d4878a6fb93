package service

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
)

// MaxAeronListing bounds the descriptors that one call of ListAeron returns.
const MaxAeronListing = 1000

// AeronDescriptor is a recording as Aeron clients list it.
type AeronDescriptor struct {
	ID     catalog.RecordingID
	Stream catalog.StreamID
	// Stopped is zero, and Stop is -1, while it is active.
	Created, Stopped time.Time
	Stop             catalog.BytePosition
	Aeron            catalog.Aeron
}

// AeronListing says which recordings to list for an Aeron client.
type AeronListing struct {
	From   catalog.RecordingID // the lowest id
	Limit  int
	Stream *catalog.StreamID
	// Fragment is a part of the original channel.
	Fragment string
}

// AeronSearch says which recording to find for an Aeron client.
type AeronSearch struct {
	From     catalog.RecordingID // the lowest id
	Session  catalog.SessionID
	Stream   catalog.StreamID
	Fragment string
}

func (s *Service) catalogFor(ctx context.Context, caller Caller) (*catalog.Catalog, error) {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return nil, err
	}
	return s.currentCatalog(ctx)
}

// ListAeron describes recordings, in the order of their ids. It works on any member.
func (s *Service) ListAeron(ctx context.Context, caller Caller, listing AeronListing) ([]AeronDescriptor, error) {
	c, err := s.catalogFor(ctx, caller)
	if err != nil {
		return nil, err
	}
	var all []AeronDescriptor
	for r := range c.Recordings.SeenByAeron(catalog.AeronScope{From: listing.From, Stream: listing.Stream}) {
		if len(all) >= min(listing.Limit, MaxAeronListing) {
			break
		}
		if !strings.Contains(r.Aeron.OriginalChannel, listing.Fragment) || !caller.Sees(c, r.Channel) {
			continue
		}
		described, err := s.descriptorOf(ctx, r)
		if err != nil {
			return nil, err
		}
		all = append(all, described)
	}
	return all, nil
}

// DescribeAeron describes one recording. It works on any member.
func (s *Service) DescribeAeron(ctx context.Context, caller Caller, id catalog.RecordingID) (AeronDescriptor, error) {
	c, err := s.catalogFor(ctx, caller)
	if err != nil {
		return AeronDescriptor{}, err
	}
	if err := onRecording(id).judge(caller, c, access.Read); err != nil {
		return AeronDescriptor{}, err
	}
	r, err := c.AeronRecording(id)
	if err != nil {
		return AeronDescriptor{}, err
	}
	return s.descriptorOf(ctx, r)
}

func (s *Service) descriptorOf(ctx context.Context, r *catalog.Recording) (AeronDescriptor, error) {
	stop, known := r.AeronStop()
	out := AeronDescriptor{ID: r.ID, Stream: r.Stream, Stop: stop, Aeron: *r.Aeron}
	out.Created = cmp.Or(r.Aeron.Began, r.Created).Std()
	if r.Stopped {
		out.Stopped = cmp.Or(r.Aeron.Ended, r.StoppedAt).Std()
	}
	if known || !r.Stopped {
		return out, nil
	}
	positions, err := ask(ctx, s, s.Calls.AeronPositions, r.ID)
	out.Aeron.Start, out.Stop = positions.Start, positions.End.Byte
	return out, err
}

// FindLastAeron returns the newest recording that matches, or 0. It works on any member.
func (s *Service) FindLastAeron(ctx context.Context, caller Caller, search AeronSearch) (catalog.RecordingID, error) {
	c, err := s.catalogFor(ctx, caller)
	if err != nil {
		return 0, err
	}
	scope := catalog.AeronScope{From: search.From, Stream: &search.Stream, NewestFirst: true}
	for r := range c.Recordings.SeenByAeron(scope) {
		matches := r.Aeron.Session == search.Session && strings.Contains(r.Aeron.OriginalChannel, search.Fragment)
		if matches && caller.Sees(c, r.Channel) {
			return r.ID, nil
		}
	}
	return 0, nil
}

// AeronPositions says how far a recording reaches, which is never past its commit. It works on any member.
func (s *Service) AeronPositions(
	ctx context.Context, caller Caller, id catalog.RecordingID,
) (api.AeronPositions, error) {
	if err := s.permit(ctx, caller, access.Read, onRecording(id)); err != nil {
		return api.AeronPositions{}, err
	}
	return ask(ctx, s, s.Calls.AeronPositions, id)
}

// AnswerAeronPositions is the leader's part of AeronPositions.
func AnswerAeronPositions(ctx context.Context, e *epoch.Epoch, id catalog.RecordingID) (api.AeronPositions, error) {
	if _, err := e.Confirm(ctx); err != nil {
		return api.AeronPositions{}, err
	}
	r, end, err := aeronEnd(ctx, e, id)
	if err != nil {
		return api.AeronPositions{}, err
	}
	// A loss may have taken more than was left above the start.
	return api.AeronPositions{Start: min(r.Aeron.Start, end.Byte), End: end, Active: !r.Stopped}, nil
}

// aeronEnd returns a recording that Aeron clients can see, and the end of what is committed. It opens a stopped
// one only if the catalog does not have its stop position.
func aeronEnd(ctx context.Context, e *epoch.Epoch, id catalog.RecordingID) (*catalog.Recording, catalog.Mark, error) {
	r, err := e.Usable(ctx, id)
	if err == nil {
		err = r.CheckSeenByAeron()
	}
	if err != nil {
		return nil, catalog.Mark{}, err
	}
	if stop, known := r.AeronStop(); known {
		return r, catalog.Mark{Position: r.Stop, Byte: stop}, nil
	}
	replica, view, err := e.Whole(ctx, id)
	if err != nil {
		return nil, catalog.Mark{}, err
	}
	defer replica.Release()
	end, err := replica.ByteEnd() // after the view, so that a recording which that shows as stopped has all of it
	return view.Recording, end, err
}
