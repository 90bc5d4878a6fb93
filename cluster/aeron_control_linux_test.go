package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

func extending(id catalog.RecordingID) func(*api.AeronSubscribe) {
	return func(s *api.AeronSubscribe) { s.Extends = id }
}

func TestAFollowerServesAeronsRequestsThroughAnElection(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3)
	s, ctx := r.service(), r.ctx
	long := "aeron:udp?endpoint=127.0.0.1:1|alias=orders|x="
	long += strings.Repeat("x", catalog.MaxAeronChannel-len(long))
	subscription := r.subscribe(1, func(s *api.AeronSubscribe) { s.Channel = long })
	again := api.AeronSubscribe{Channel: "aeron:udp?endpoint=127.0.0.1:1", Stream: stream}
	r.refused("a second start", errOf(s.SubscribeAeron(ctx, admin, again)), control.ActiveSubscription)

	a, b := r.join(subscription, 1, 4096).send(100_000).pad(), r.join(subscription, 2, 0)
	equal(r, "a second join", must(s.JoinAeron(ctx, admin, joining(subscription, 1, a.end))), a.id)
	described := must(r.client.Describe(ctx, a.id))
	equal(r, "the native name", described.Channel, "orders")
	equal(r, "the recording position", described.Aeron.End, a.end)
	equal(r, "that it is fragile", described.Aeron.Fragile != "", true)

	r.leader().kill()
	r.ok(s.UnsubscribeAeron(ctx, admin, api.AeronUnsubscribe{Channel: again.Channel, Stream: stream}))
	listed := must(s.ListAeron(ctx, admin, service.AeronListing{Limit: 9, Stream: new(stream), Fragment: "orders"}))
	equal(r, "the number listed", len(listed), 2)
	equal(r, "the first stop position", listed[0].Stop, a.end)
	equal(r, "the second", listed[1].Stop, 0)
	equal(r, "the channel", listed[0].Aeron.OriginalChannel, long)
	equal(r, "the last", must(s.FindLastAeron(ctx, admin, service.AeronSearch{Session: 2, Stream: stream})), b.id)
	r.replays(s, a.id, a, 4096, a.end)
	r.refused("a second stop", s.UnsubscribeAeron(ctx, admin, api.AeronUnsubscribe{ID: subscription}),
		control.UnknownSubscription)

	signal := catalog.AeronNews{
		Subscription: subscription, Asker: catalog.Asker{ControlSession: 5, Correlation: 1},
		Joined: 4096, Position: a.end,
	}
	isSignal := func(e *catalog.Event) bool { return e.Recording == a.id && *e.Aeron == signal }
	equal(r, "that STOP was signalled", slices.ContainsFunc(r.events(catalog.EventStopped), isSignal), true)
}

func TestAeronRequestsCheckRolesAndIDs(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	s, ctx := r.service(), r.ctx
	native := must(r.client.Start(ctx, "native", 1, client.StartOptions{})).ID
	for what, c := range map[string]struct {
		role access.Role
		call func(service.Caller) error
	}{
		"positions": {access.Read, func(c service.Caller) error { return errOf(s.AeronPositions(ctx, c, native)) }},
		"describe":  {access.Read, func(c service.Caller) error { return errOf(s.DescribeAeron(ctx, c, native)) }},
		"stop":      {access.Write, func(c service.Caller) error { return errOf(s.StopAeron(ctx, c, native)) }},
		"end":       {access.Write, func(c service.Caller) error { return s.EndAeron(ctx, c, native, api.AeronEnd{}) }},
		"extend": {access.Write, func(c service.Caller) error {
			request := api.AeronSubscribe{Channel: "aeron:udp?endpoint=127.0.0.1:1", Stream: 1, Extends: native}
			return errOf(s.SubscribeAeron(ctx, c, request))
		}},
		"update": {access.Admin, func(c service.Caller) error {
			return s.UpdateAeronChannel(ctx, c, native, "aeron:ipc")
		}},
		"truncate": {access.Admin, func(c service.Caller) error { return errOf(s.TruncateAeron(ctx, c, native, 0)) }},
		"purge":    {access.Admin, func(c service.Caller) error { return errOf(s.PurgeAeron(ctx, c, native)) }},
		"detach":   {access.Admin, func(c service.Caller) error { return s.DetachAeronSegments(ctx, c, native, 0) }},
		"attach": {access.Admin, func(c service.Caller) error {
			return errOf(s.AttachAeronSegments(ctx, c, native))
		}},
	} {
		caller := service.Caller{Caller: access.Caller{Name: "test", Role: c.role}}
		r.refused(what, c.call(caller), control.UnknownRecording)
		caller.Role--
		r.refused(what, c.call(caller), control.UnauthorisedAction)
	}
	equal(r, "the number listed", len(must(s.ListAeron(ctx, admin, service.AeronListing{Limit: 9}))), 0)
}

func TestAeronIsRefusedAtFormatOne(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, func(c *Config) { c.MaxFormat = catalog.Format1 })
	_, err := r.service().SubscribeAeron(r.ctx, admin, api.AeronSubscribe{Channel: "aeron:udp?endpoint=127.0.0.1:1"})
	if !errors.Is(err, fault.Conflict) || !strings.Contains(err.Error(), "cluster format 2") {
		t.Fatalf("got %v", err)
	}
}

func TestAnExtensionMustGoOnFromTheStop(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	s, ctx := r.service(), r.ctx
	a := r.join(r.subscribe(1, nil), 1, 0).send(50_000)
	request := api.AeronSubscribe{Channel: "aeron:udp?endpoint=127.0.0.1:2", Stream: stream, Extends: a.id}
	r.refused("extending while active", errOf(s.SubscribeAeron(ctx, admin, request)), control.ActiveRecording)
	r.refused("truncating while active", errOf(s.TruncateAeron(ctx, admin, a.id, 0)), control.ActiveRecording)
	stop := a.stop().end

	lastFragment := func(f dataFrame) bool { return f.at > 9000 && f.flags == frame.Last }
	inMessage := a.frames[slices.IndexFunc(a.frames, lastFragment)]
	for _, at := range []catalog.BytePosition{stop + 32, inMessage.at + 8, a.frames[0].at + 32, -32} {
		r.refused("a bad truncation", errOf(s.TruncateAeron(ctx, admin, a.id, at)), control.InvalidPosition)
	}
	must(s.TruncateAeron(ctx, admin, a.id, inMessage.at))
	a.frames = a.between(0, inMessage.at)
	for a.frames[len(a.frames)-1].flags&frame.Last == 0 {
		a.frames = a.frames[:len(a.frames)-1] // the message that was cut in two is padding now
	}
	r.replays(s, a.id, a, 0, inMessage.at)

	subscription := r.subscribe(2, extending(a.id))
	r.refused("a join elsewhere", errOf(s.JoinAeron(ctx, admin, joining(subscription, 2, stop))),
		control.InvalidExtension)
	late := r.events(catalog.EventAeronError)[0].Aeron
	equal(r, "the late error", [2]int64{int64(late.Code), late.Asker.Correlation}, [2]int64{9, 2})

	a.join(subscription, 2, inMessage.at).send(90_000).stop()
	r.replays(s, a.id, a, 0, a.end)
	equal(r, "the session", must(s.DescribeAeron(ctx, admin, a.id)).Aeron.Session, 2)
	equal(r, "the segments truncated", must(s.TruncateAeron(ctx, admin, a.id, 0)), 1)
	equal(r, "the stop position", must(s.DescribeAeron(ctx, admin, a.id)).Stop, 0)
}

func TestALossStopsTheRecordingAndWaitsForAnOperator(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	s, ctx := r.service(), r.ctx
	a := r.join(r.subscribe(1, func(s *api.AeronSubscribe) { s.AutoStop = true }), 1, 0).send(5000)
	end := api.AeronEnd{Generation: a.writer.Generation(), Problem: "the publisher has moved on"}
	successor := must(s.OpenFrameWriter(ctx, admin, a.id, nil))
	defer successor.Abandon()
	equal(r, "that a deposed writer is fenced", errors.Is(s.EndAeron(ctx, admin, a.id, end), fault.Fenced), true)

	end.Generation = successor.Generation()
	r.ok(s.EndAeron(ctx, admin, a.id, end))
	r.replays(s, a.id, a, 0, a.end)
	status := must(r.client.Status(ctx))
	equal(r, "the health", status.Health, client.Degraded)
	equal(r, "that the status says why", strings.Contains(status.Problems[0], end.Problem), true)
	equal(r, "the event", r.events(catalog.EventLost)[0].Detail, end.Problem)
	equal(r, "the late errors", len(r.events(catalog.EventAeronError)), 1)
	equal(r, "the losses accepted", len(must(r.client.AcceptLoss(ctx))), 1)
	r.awaitHealthy()

	rest := r.join(a.subscription, 1, a.end+4096)
	r.ok(s.EndAeron(ctx, admin, rest.id, api.AeronEnd{Generation: rest.writer.Generation()}))
	equal(r, "the subscriptions after an auto-stop", len(must(s.AeronSubscriptions(ctx, admin))), 0)
}

func TestAeronsSegmentsAreVirtual(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3)
	s, ctx := r.service(), r.ctx
	const origin = 64 << 10 // segments count from the term in which the recording starts
	a := r.join(r.subscribe(1, nil), 1, origin+4096).send(origin + 4*segment + 1000)
	for _, start := range []catalog.BytePosition{origin, 2 * segment, origin + 5*segment} {
		r.refused("a bad start", s.DetachAeronSegments(ctx, admin, a.id, start), control.Generic)
	}
	r.ok(s.DetachAeronSegments(ctx, admin, a.id, origin+3*segment))
	r.replays(s, a.id, a, origin+3*segment, a.end)
	equal(r, "the native start", must(r.client.Describe(ctx, a.id)).Start, 0)
	equal(r, "the segments attached", must(s.AttachAeronSegments(ctx, admin, a.id)), 3)
	r.replays(s, a.id, a, origin+4096, a.end)

	must(r.client.Hold(ctx, a.id, "audit", 0))
	r.refused("a purge past a hold", errOf(s.PurgeAeronSegments(ctx, admin, a.id, origin+2*segment)),
		control.Generic)
	must(r.client.Release(ctx, a.id, "audit"))
	equal(r, "the segments purged", must(s.PurgeAeronSegments(ctx, admin, a.id, origin+2*segment)), 2)
	equal(r, "that files went too", must(r.client.Describe(ctx, a.id)).Start > 0, true)
	r.ok(s.DetachAeronSegments(ctx, admin, a.id, origin+3*segment))
	equal(r, "the segments deleted", must(s.DeleteDetachedAeron(ctx, admin, a.id)), 1)
	equal(r, "the segments attached then", must(s.AttachAeronSegments(ctx, admin, a.id)), 0)
	r.replays(s, a.id, a, origin+3*segment, a.end)

	r.refused("purging while active", errOf(s.PurgeAeron(ctx, admin, a.id)), control.ActiveRecording)
	a.stop()
	reader := must(s.OpenFrameReader(ctx, admin, service.FrameRequest{Recording: a.id, Position: -1, Length: -1}))
	other := r.leader().member.service
	r.refused("purging during a replay", errOf(other.PurgeAeron(ctx, admin, a.id)), control.ActiveRecording)
	equal(r, "the segments truncated", must(other.TruncateAeron(ctx, admin, a.id, origin+4*segment)), 1)
	<-reader.Done()
	reader.Close()
	equal(r, "the segments purged at last", must(s.PurgeAeron(ctx, admin, a.id)), 1)
	r.refused("the purged recording", errOf(s.AeronPositions(ctx, admin, a.id)), control.UnknownRecording)
}

func TestACopyFromAnotherArchiveGoesOnFromItsStop(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	s, ctx := r.service(), r.ctx
	a := r.join(r.subscribe(1, nil), 1, 0).send(5000).stop()
	empty := r.join(r.subscribe(2, nil), 1, 0).stop()
	for into, want := range map[catalog.RecordingID]catalog.BytePosition{0: 64, a.id: a.end, empty.id: 64} {
		theirs := api.AeronCopy{Into: into, Stream: stream, Geometry: geometry, Channel: "aeron:ipc", Start: 64}
		id, from, err := s.BeginAeronCopy(ctx, admin, theirs)
		r.ok(err)
		equal(r, "the position to copy from", from, want)
		equal(r, "that it was active", must(s.StopAeron(ctx, admin, id)), true)
		equal(r, "that it still is", must(s.StopAeron(ctx, admin, id)), false)
	}
	_, _, err := s.BeginAeronCopy(ctx, admin, api.AeronCopy{
		Into: a.id, Stream: stream, Geometry: catalog.Geometry{TermLength: 1 << 20, MTU: 1408},
	})
	r.refused("another geometry", err, control.InvalidExtension)
}

func TestARequestThatOutlastsItsSessionMakesNoRecording(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	subscription := r.subscribe(9000, nil)
	heldUp := joining(subscription, 7, 0)
	recorded := r.join(subscription, 7, 0).send(1000)
	r.ok(r.service().EndAeron(r.ctx, admin, recorded.id, api.AeronEnd{Generation: recorded.writer.Generation()}))

	if id, err := r.service().JoinAeron(r.ctx, admin, heldUp); !errors.Is(err, client.ErrStopped) {
		t.Errorf("it has got recording %d, and %v", id, err)
	}
	if again := r.join(subscription, 7, recorded.end); again.id != recorded.id+1 {
		t.Errorf("the publisher was heard afresh, and has got recording %d", again.id)
	}
}

func TestAStrangerAtTheLeadersAddressTurnsNoPublisherAway(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	subscription, call := r.subscribe(1, nil), r.service().Calls.AeronJoin
	answer, asked := call.Answer, new(atomic.Bool)
	call.Answer = func(ctx context.Context, request api.Passed[api.AeronJoin]) (catalog.Outcome, error) {
		if !asked.Swap(true) {
			return catalog.Outcome{}, fault.New(fault.WrongTarget, "this is another member")
		}
		return answer(ctx, request)
	}
	r.ok(errOf(r.service().JoinAeron(r.ctx, admin, joining(subscription, 1, 0))))
}

func TestTailsTakeNoPlaceAmongTheRememberedRequests(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	a := r.join(r.subscribe(1, nil), 1, 0)
	before := r.service().Store.Applied().Outcomes.Len()
	a.pad().pad()
	equal(r, "the number of outcomes", r.service().Store.Applied().Outcomes.Len(), before)
}
