package service

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// servedReader is a replay that this member is sending.
type servedReader struct {
	described model.Replay
	sent      atomic.Uint64 // the position that it has been sent up to
	day       atomic.Uint64 // the recording that is being read
	stop      func()
	aeron     bool // it goes to an Aeron client
}

func (s *Service) enterReader(caller Caller, want api.ReplayRange, reader *servedReader) (leave func()) {
	reader.sent.Store(uint64(want.From.Position))
	reader.day.Store(uint64(want.Recording))
	return s.readers.enter(func(number uint64) *servedReader {
		reader.described = model.Replay{
			ID:        model.ReplayID(fmt.Sprintf("%s-%d", s.Self.Name, number)),
			Recording: want.Recording,
			From:      want.From.Position,
			Until:     rules.UnlessUnbounded(want.Until),
			Member:    s.Self.Name,
			Address:   caller.Address,
			Since:     time.Now().UTC(),
			Aeron:     reader.aeron,
		}
		if want.Delivery != 0 {
			reader.described.ID = deliveryID(want.Delivery)
		}
		return reader
	})
}

// AnswerReaders tells the leader which replays this member is sending.
func (s *Service) AnswerReaders(context.Context, api.None) ([]model.Replay, error) {
	var all []model.Replay
	for _, reader := range s.readers.all() {
		described := reader.described
		described.Recording = catalog.RecordingID(reader.day.Load())
		described.Position = batch.Position(reader.sent.Load())
		all = append(all, described)
	}
	return all, nil
}

// AnswerStopReaders stops those of the replays that this member is sending.
func (s *Service) AnswerStopReaders(_ context.Context, ids []model.ReplayID) (api.None, error) {
	for _, reader := range s.readers.all() {
		if slices.Contains(ids, reader.described.ID) {
			reader.stop()
		}
	}
	return api.None{}, nil
}

// Replays lists the replays that any member is sending, and those that wait for a subscription.
func (s *Service) Replays(ctx context.Context, caller Caller) ([]model.Replay, error) {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return nil, err
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, _ *epoch.Epoch, c *catalog.Catalog) ([]model.Replay, error) {
			return s.replaysFor(ctx, caller, access.Read, c)
		})
}

// replaysFor gathers the replays of the recordings on which a caller has a role.
func (s *Service) replaysFor(
	ctx context.Context, caller Caller, role access.Role, c *catalog.Catalog,
) ([]model.Replay, error) {
	all, err := s.gatherReplays(ctx, c)
	outOfReach := func(replay model.Replay) bool { return caller.RoleOnRecording(c, replay.Recording) < role }
	return slices.DeleteFunc(all, outOfReach), err
}

func (s *Service) gatherReplays(ctx context.Context, c *catalog.Catalog) ([]model.Replay, error) {
	all := []model.Replay{}
	deliveryAt := map[model.ReplayID]int{}
	for i, d := range c.Deliveries {
		all = append(all, describeDelivery(d))
		deliveryAt[all[i].ID] = i
	}
	for reply := range s.Calls.Readers.Poll(ctx, s.Raft.Servers(), peer.Timeout, api.None{}) {
		for _, running := range reply.Out {
			at, inCatalog := deliveryAt[running.ID]
			_, notADelivery := parseDeliveryID(string(running.ID))
			switch {
			case inCatalog:
				all[at].Recording = running.Recording
				all[at].Position = running.Position
				all[at].Member = running.Member
				all[at].Address = running.Address
			case notADelivery != nil: // a delivery that is missing from the catalog has just ended, and is left out
				all = append(all, running)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b model.Replay) int { return a.Since.Compare(b.Since) })
	return all, s.Self.CutShort(ctx)
}

// StopReplays ends one replay, those of a recording, or all, and returns them.
func (s *Service) StopReplays(ctx context.Context, caller Caller, request api.StopReplays) ([]model.Replay, error) {
	if err := caller.NeedsSomewhere(access.Admin); err != nil {
		return nil, err
	}
	if request == (api.StopReplays{}) {
		return nil, fault.New(fault.Invalid, "the request names no replay; add id, recording or all")
	}
	spared := func(replay model.Replay) bool {
		// A channel's name comes as its newest day, and means the readers of all days.
		newest, err := s.Store.Applied().CarriedOn(replay.Recording, 0)
		ofRecording := replay.Recording == request.Recording || err == nil && newest.ID == request.Recording
		return !request.All && string(replay.ID) != request.ID && !ofRecording
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) ([]model.Replay, error) {
			all, err := s.replaysFor(ctx, caller, access.Admin, c)
			if err != nil {
				return nil, err
			}
			// A caller that may only watch the recording must not take an empty answer for success.
			if request.Recording != 0 && caller.SeesRecording(c, request.Recording) {
				if err := onRecording(request.Recording).judge(caller, c, access.Admin); err != nil {
					return nil, err
				}
			}
			chosen := slices.DeleteFunc(all, spared)
			for _, replay := range chosen {
				if replay.Subscription == "" {
					continue
				}
				if err := s.endDelivery(ctx, e, caller, api.OnDelivery{ID: string(replay.ID)}); err != nil {
					return nil, err
				}
			}
			return chosen, s.stopOnMembers(ctx, chosen)
		})
}

// stopOnMembers fails unless each replay's member has said that it has stopped it.
func (s *Service) stopOnMembers(ctx context.Context, replays []model.Replay) error {
	var ids []model.ReplayID
	for _, replay := range replays {
		ids = append(ids, replay.ID)
	}
	told := map[string]bool{}
	for reply := range s.Calls.StopReaders.Poll(ctx, s.Raft.Servers(), peer.Timeout, ids) {
		if reply.Err == nil {
			told[reply.From.ID.Name()] = true
		}
	}
	for _, replay := range replays {
		if replay.Member != "" && !told[replay.Member] {
			return fault.New(fault.OutcomeUnknown,
				"%s, which serves replay %s, did not answer", replay.Member, replay.ID)
		}
	}
	return nil
}
