package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/transport"
)

const maxProducerName = 255

func checkProducerName(name string) error { return checkName("a producer's", name, maxProducerName) }

// Claim fences a name's former holder, waits until what that one appended has committed, and only
// then says where the numbering stands.
func (s *Service) Claim(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.Claim,
) (api.Claimed, error) {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return api.Claimed{}, err
	}
	if err := checkProducerName(request.Name); err != nil {
		return api.Claimed{}, err
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.Claimed, error) {
		// A standby knows the source's outcomes, and would answer a retry with a number from its own copy.
		if err := s.Store.Applied().Site.CheckTakesWrites(); err != nil {
			return api.Claimed{}, err
		}
		r, err := e.NewestDay(ctx, id, 0)
		if err != nil {
			return api.Claimed{}, err
		}
		if err := r.CheckNotReplicating(); err != nil {
			return api.Claimed{}, err
		}
		// A claim of the frame writer's name would fence it, even if the claimant's messages were refused afterwards.
		if r.TakesFrames() && !request.Frames {
			return api.Claimed{}, r.CheckTakesMessages()
		}
		mutation := mutationFor(caller, "claim", id, request)
		mutation.Recording, mutation.Claim = r.ID, request.Name
		outcome, err := e.Claim(ctx, mutation)
		if err != nil {
			return api.Claimed{}, err
		}
		return s.numberingOf(ctx, e, outcome.Recording, request.Name, outcome.Index)
	})
}

// numberingOf says where a producer goes on whose name was claimed in a catalog entry.
func (s *Service) numberingOf(
	ctx context.Context, e *epoch.Epoch, id catalog.RecordingID, name string, claimedIn catalog.Index,
) (api.Claimed, error) {
	replica, err := s.Plane.Replica(id)
	if err != nil {
		return api.Claimed{}, err
	}
	defer replica.Release()
	r := replica.View().Recording
	claim := r.Claims[name]
	switch {
	case r.Rolled():
		if _, err := s.Plane.Await(ctx, s.Store.Applied().Index); err != nil {
			return api.Claimed{}, epoch.ErrCommittedUnseen
		}
		return s.numberingOf(ctx, e, r.Next, name, claimedIn)
	case r.HasReleased(name):
		return api.Claimed{}, r.CheckNotReleased(name)
	case claim.Generation != claimedIn:
		return api.Claimed{}, fault.New(fault.Fenced, "another producer has just claimed the name %q", name)
	case r.Stopped:
		return api.Claimed{}, fault.New(fault.Stopped, "recording %d is stopped; extend it or start a new one", id)
	}
	next := replica.Log().NextSequence(claim.Producer)
	end := replica.Log().End()
	if err := replica.AwaitCommit(ctx, end); err != nil || e.Ended() {
		return api.Claimed{}, epoch.ErrCommittedUnseen
	}
	since := s.startOfSearch(r.ChainID(), name, 0)
	return api.Claimed{Claim: claim, Next: next, AsOf: r.CursorAt(end), Since: since}, nil
}

// ReleaseProducer gives up a producer's name for good, and fences its holder.
func (s *Service) ReleaseProducer(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.Claim,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	if err := checkProducerName(request.Name); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "release producer", id, request)
	mutation.ReleaseName = request.Name
	return s.commit(ctx, caller, mutation)
}

// ProducerReleased says whether a recording has released a producer's name.
func (s *Service) ProducerReleased(
	ctx context.Context, caller Caller, id catalog.RecordingID, name string,
) (api.Released, error) {
	if err := s.permit(ctx, caller, access.Read, onRecording(id)); err != nil {
		return api.Released{}, err
	}
	if err := checkProducerName(name); err != nil {
		return api.Released{}, err
	}
	return leadConfirmed(ctx, s, caller,
		func(_ context.Context, _ *epoch.Epoch, c *catalog.Catalog) (api.Released, error) {
			r, err := c.CarriedOn(id, 0)
			if err != nil {
				return api.Released{}, err
			}
			return api.Released{Released: r.HasReleased(name)}, nil
		})
}

// ReleasedFingerprints returns what a recording remembers of the names that it has released, for a copy of it.
func (s *Service) ReleasedFingerprints(
	ctx context.Context, caller Caller, id catalog.RecordingID,
) (api.Fingerprints, error) {
	if err := s.permit(ctx, caller, access.Read, onRecording(id)); err != nil {
		return api.Fingerprints{}, err
	}
	return leadConfirmed(ctx, s, caller,
		func(_ context.Context, _ *epoch.Epoch, c *catalog.Catalog) (api.Fingerprints, error) {
			r, err := c.CarriedOn(id, 0)
			if err != nil {
				return api.Fingerprints{}, err
			}
			return api.Fingerprints{Fingerprints: r.Released.Fingerprints}, nil
		})
}

// Publish serves a producer's stream until the connection or the recording's span ends.
func (s *Service) Publish(ctx context.Context, caller Caller, conn *transport.Conn, open wire.PublishOpen) error {
	if err := s.permit(ctx, caller, access.Write, onCarriedOn(open.Recording, open.Tag)); err != nil {
		return err
	}
	e, leader, err := s.Leadership.Find(ctx)
	if err != nil {
		return err
	}
	if e == nil {
		return fault.New(fault.Unavailable, "%s does not lead; %s does", s.Self.Name, leader.ID.Name())
	}
	err = s.serveOnNewestDay(ctx, e, caller, conn, open)
	if c := s.Store.Applied(); errors.Is(err, fault.NotFound) {
		// A producer with a tag has written to the recording, so the cluster has gone back to before it.
		if open.Tag != 0 && (open.Recording > c.LastRecording || c.IsUndone(open.Recording)) {
			err = catalog.ErrUndone(open.Recording)
		}
		if !c.Site.TakesWrites() {
			err = c.Site.CheckTakesWrites() // it may not have heard of the recording yet
		}
	}
	// A deposed leader's catalog is stale, and must not turn a producer away for good.
	refusal, refused := errors.AsType[*fault.Error](err)
	if refused && refusal.Code != fault.Unavailable {
		if _, unconfirmed := e.Confirm(ctx); unconfirmed != nil {
			return unconfirmed
		}
	}
	return err
}

type servedProducer struct {
	described model.Producer
	id        batch.ProducerID
}

func (s *Service) serveProducer(
	ctx context.Context, e *epoch.Epoch, caller Caller, conn *transport.Conn, open wire.PublishOpen,
) error {
	replica, err := e.Replica(ctx, open.Recording)
	if err != nil {
		return err
	}
	defer replica.Release()
	described := model.Producer{
		Recording: open.Recording,
		Name:      cmp.Or(open.Name, fmt.Sprintf("%016x", uint64(open.Producer))),
		Address:   caller.Address,
		Since:     time.Now().UTC(),
	}
	leave := s.producers.enter(func(uint64) servedProducer { return servedProducer{described, open.Producer} })
	defer leave()
	return s.whilePermitted(ctx, caller, access.Write, open.Recording, func(ctx context.Context) error {
		if caller.Scoped() {
			// Only that ends a wait for the next frame. The producer hears why when it connects again.
			stopWatching := context.AfterFunc(ctx, func() { _ = conn.Close() })
			defer stopWatching()
		}
		return replica.Publish(ctx, conn, open)
	})
}

// Producers lists those that are connected, oldest first.
func (s *Service) Producers(ctx context.Context, caller Caller) ([]model.Producer, error) {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return nil, err
	}
	return leadConfirmed(ctx, s, caller,
		func(_ context.Context, _ *epoch.Epoch, c *catalog.Catalog) ([]model.Producer, error) {
			all := []model.Producer{}
			for _, served := range s.producers.all() {
				producer := served.described
				replica := s.Plane.Opened(producer.Recording)
				if replica == nil || !caller.SeesRecording(c, producer.Recording) {
					continue
				}
				producer.Next = replica.Log().NextSequence(served.id)
				all = append(all, producer)
			}
			slices.SortStableFunc(all, func(a, b model.Producer) int { return a.Since.Compare(b.Since) })
			return all, nil
		})
}
