package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// activity is the readers and producers that this member serves.
type activity struct {
	readers   roster[*servedReader]
	producers roster[servedProducer]
}

type servedReader struct {
	replay model.Replay
	sent   atomic.Uint64
	stop   func()
}

type servedProducer struct {
	model.Producer
	id batch.ProducerID
}

func unlessUnbounded(position batch.Position) *batch.Position {
	if position == catalog.Unbounded {
		return nil
	}
	return &position
}

func (m *member) enterReader(ctx context.Context, want api.ReplayRange, reader *servedReader) (leave func()) {
	reader.sent.Store(uint64(want.From.Position))
	return m.activity.readers.enter(func(number uint64) *servedReader {
		reader.replay = model.Replay{
			ID: model.ReplayID(fmt.Sprintf("%s-%d", m.config.Name, number)), Recording: want.Recording, From: want.From.Position,
			Until: unlessUnbounded(want.Until), Member: m.config.Name, Address: callerAddress(ctx), Since: time.Now().UTC(),
		}
		if want.Delivery != 0 {
			reader.replay.ID = deliveryID(want.Delivery)
		}
		return reader
	})
}

func (m *member) enterProducer(ctx context.Context, open wire.PublishOpen) (leave func()) {
	return m.activity.producers.enter(func(uint64) servedProducer {
		return servedProducer{model.Producer{
			Recording: open.Recording, Name: cmp.Or(open.Name, fmt.Sprintf("%016x", uint64(open.Producer))), Address: callerAddress(ctx), Since: time.Now().UTC(),
		}, open.Producer}
	})
}

func (r *servedReader) describe() model.Replay {
	out := r.replay
	out.Position = batch.Position(r.sent.Load())
	return out
}

func (m *member) ownReaders(context.Context, api.None) (all []model.Replay, _ error) {
	for _, reader := range m.activity.readers.all() {
		all = append(all, reader.describe())
	}
	return all, nil
}

func (m *member) stopReaders(_ context.Context, ids []model.ReplayID) (api.None, error) {
	for _, reader := range m.activity.readers.all() {
		if slices.Contains(ids, reader.replay.ID) {
			reader.stop()
		}
	}
	return api.None{}, nil
}

func (e *epoch) replays(r *http.Request, _ api.None) ([]model.Replay, error) {
	c, err := e.confirm(r.Context())
	if err != nil {
		return nil, err
	}
	all := []model.Replay{}
	for _, d := range c.Deliveries {
		all = append(all, describeDelivery(d))
	}
	for a := range poll(r.Context(), e.member, e.raft.Servers(), peerTimeout, api.ActivityPath, e.ownReaders, api.None{}) {
		for _, running := range a.out {
			if at := slices.IndexFunc(all, func(known model.Replay) bool { return known.ID == running.ID }); at >= 0 {
				all[at].Position, all[at].Member, all[at].Address = running.Position, running.Member, running.Address
			} else if _, err := parseDeliveryID(string(running.ID)); err != nil { // otherwise it has just ended
				all = append(all, running)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b model.Replay) int { return a.Since.Compare(b.Since) })
	return all, e.pollCutShort(r.Context())
}

func (e *epoch) stopReplays(r *http.Request, request api.StopReplays) ([]model.Replay, error) {
	if request == (api.StopReplays{}) {
		return nil, fault.New(fault.Invalid, "the request names no replay; add id, recording or all")
	}
	all, err := e.replays(r, api.None{})
	if err != nil {
		return nil, err
	}
	chosen := slices.DeleteFunc(all, func(replay model.Replay) bool {
		return !request.All && string(replay.ID) != request.ID && replay.Recording != request.Recording
	})
	var ids []model.ReplayID
	for _, replay := range chosen {
		if ids = append(ids, replay.ID); replay.Subscription == "" {
			continue
		}
		if _, err := e.finishDelivery(r, api.OnDelivery{ID: string(replay.ID)}); err != nil {
			return nil, err
		}
	}
	told := map[string]bool{"": true}
	for a := range poll(r.Context(), e.member, e.raft.Servers(), peerTimeout, api.StopReadersPath, e.stopReaders, ids) {
		told[a.from.ID.Name()] = told[a.from.ID.Name()] || a.err == nil
	}
	if missed, found := find(chosen, func(replay model.Replay) bool { return !told[replay.Member] }); found {
		return nil, fault.New(fault.OutcomeUnknown, "%s, which serves replay %s, did not answer", missed.Member, missed.ID)
	}
	return chosen, nil
}

func (e *epoch) producers(r *http.Request, _ api.None) ([]model.Producer, error) {
	if _, err := e.confirm(r.Context()); err != nil {
		return nil, err
	}
	all := []model.Producer{}
	for _, p := range e.member.activity.producers.all() {
		if s, err := e.plane.Replica(p.Recording); err == nil {
			p.Next = s.Log().NextSequence(p.id)
			all = append(all, p.Producer)
		}
	}
	slices.SortStableFunc(all, func(a, b model.Producer) int { return a.Since.Compare(b.Since) })
	return all, nil
}
