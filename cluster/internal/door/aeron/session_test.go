package aeron_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

func TestSignalsGoOnlyToTheSessionThatAsked(t *testing.T) {
	t.Parallel()
	m := newMember(t).start()
	owner, other := connect(t, m.aeron, ""), connect(t, m.aeron, "")
	startedBy := owner.correlation + 1
	recorded := owner.record("", "one", "two")
	end := recorded.publisher.Position()

	// Each of the other session's answers is checked to be the next thing that it gets.
	if wasActive := other.ask(control.StopByRecording, about(recorded.id)); wasActive != 1 {
		t.Errorf("the stop gave %d", wasActive)
	}
	want := control.Signal{
		Session: owner.session, Correlation: startedBy, Kind: control.SignalStop,
		Recording: recorded.id, Subscription: recorded.subscription, Position: end,
	}
	if got := owner.signal(control.SignalStop); *got != want {
		t.Errorf("the signal is %+v, not %+v", got, want)
	}
	for template, want := range map[control.Template]int64{
		control.StartPosition: 0, control.StopPosition: int64(end), control.MaxPosition: int64(end),
		control.RecordingPosition: control.Null,
	} {
		if got := other.ask(template, about(recorded.id)); got != want {
			t.Errorf("%v gives %d, not %d", template, got, want)
		}
	}
	other.ask(control.Purge, about(recorded.id))
	if deleted := other.signal(control.SignalDelete); deleted.Correlation != other.correlation {
		t.Errorf("the signal is %+v", deleted)
	}
	if owner.ask(control.ArchiveID, nil) != other.ask(control.ArchiveID, nil) {
		t.Error("the sessions have different archives")
	}
}

func TestAPublisherThatCannotExtendCausesALateError(t *testing.T) {
	t.Parallel()
	c := connect(t, newMember(t).start().aeron, "")
	recorded := c.record("", "one")
	c.stop(recorded)
	at := freePair(t)
	c.ask(control.Extend, func(r *control.Request) {
		on(endpoint(at))(r)
		r.Recording = recorded.id
	})
	config := udp.SenderConfig{Stream: recorded.publisher.Stream(), Destination: at}
	config.Geometry = catalog.Geometry{TermLength: 64 << 10, MTU: 1408}
	must(listen(t).Send(config))
	_, err := c.answer()
	wantRefusal(t, err, control.InvalidExtension, "")
}

func TestAListingEndsWithACodeOnlyIfItIsShort(t *testing.T) {
	t.Parallel()
	c := connect(t, newMember(t).start().aeron, "")
	red, blue, reddish := c.record("|alias=red"), c.record("|alias=blue"), c.record("|alias=reddish")
	for name, listing := range map[string]struct {
		template control.Template
		from     int64
		count    int32
		fragment string
		want     []int64
	}{
		"all":               {control.List, 0, 3, "", []int64{red.id, blue.id, reddish.id}},
		"more than all":     {control.List, blue.id, 1 << 30, "", []int64{blue.id, reddish.id}},
		"by channel":        {control.ListByChannel, -5, 9, "=red", []int64{red.id, reddish.id}},
		"one":               {control.ListOne, blue.id, 1, "", []int64{blue.id}},
		"one that is not":   {control.ListOne, 0, 1, "", nil},
		"subscriptions":     {control.ListSubscriptions, 0, 9, "=red", []int64{red.subscription, reddish.subscription}},
		"a page of the two": {control.ListSubscriptions, 1, 1, "=red", []int64{reddish.subscription}},
	} {
		c.send(listing.template, func(r *control.Request) {
			r.Recording, r.Skip, r.Count = listing.from, int32(listing.from), listing.count
			r.Channel, r.Stream = listing.fragment, dataStream
		})
		var got []int64
		endCode := control.NoMoreRecordings
		for range listing.want {
			if listing.template == control.ListSubscriptions {
				endCode = control.NoMoreSubscriptions
				got = append(got, expect[*control.SubscriptionDescriptor](t, c.responses).Subscription)
			} else {
				got = append(got, expect[*control.Descriptor](t, c.responses).Recording)
			}
		}
		if !slices.Equal(got, listing.want) {
			t.Errorf("%s: got %v, not %v", name, got, listing.want)
		}
		if len(got) < int(listing.count) {
			if end := expect[*control.Response](t, c.responses); end.Code != endCode {
				t.Errorf("%s ends with %+v", name, end)
			}
		}
		c.ask(control.ArchiveID, nil) // nothing else is on its way
	}
}

func TestWhatCannotWorkNamesTheWayOut(t *testing.T) {
	t.Parallel()
	c := connect(t, newMember(t).start().aeron, "")
	id := c.record("", "one").id
	for _, request := range []struct {
		template control.Template
		fill     func(*control.Request)
		code     control.ErrorCode
		words    string
	}{
		{control.StartRecording, on("aeron:ipc"), control.Generic, "aeron:udp"},
		{control.StartRecording, on("aeron-spy:aeron:udp?endpoint=127.0.0.1:1"), control.Generic, "aeron-spy"},
		{control.StartRecording, on("aeron:udp?tags=1,2"), control.Generic, "endpoint"},
		{control.StartRecording, on("aeron:udp?endpoint=\x1b[2Jé:1"), control.Generic, ""},
		{control.Replay, replayTo(id, "aeron:ipc"), control.Generic, "aeron:udp"},
		{control.BoundedReplay, about(id), control.Generic, "startReplay with a length"},
		{control.TaggedReplicate, about(id), control.Generic, "use replicate"},
		{control.Migrate, about(id), control.Generic, "not supported"},
		{control.AnswerChallenge, nil, control.Generic, "no challenge"},
		// Further in, 0 would mean a new recording.
		{control.Extend, about(0), control.UnknownRecording, "ids begin at 1"},
		{control.Purge, about(id), control.ActiveRecording, ""},
		{control.Purge, about(id + 1), control.UnknownRecording, ""},
		{control.StopBySubscription, nil, control.UnknownSubscription, ""},
		{control.StopReplication, nil, control.UnknownReplication, ""},
	} {
		_, err := c.try(request.template, request.fill)
		wantRefusal(t, err, request.code, request.words)
		if err != nil && strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("%q is not plain text", err)
		}
	}

	fromTheFuture := c.build(control.ArchiveID, nil)
	binary.LittleEndian.PutUint16(fromTheFuture[2:], 999)
	sendOn(t, c.requests, fromTheFuture)
	_, err := c.answer()
	wantRefusal(t, err, control.Generic, "template 999")
}

func TestASessionEndsWithEitherStreamAndLeavesItsWorkRunning(t *testing.T) {
	t.Parallel()
	m := newMember(t).start()
	closes, hangsUp, stays := connect(t, m.aeron, ""), connect(t, m.aeron, ""), connect(t, m.aeron, "")
	recorded, unwanted := closes.record("", "one"), hangsUp.record("")
	reader := listen(t)
	closes.ask(control.Replay, replayTo(recorded.id, endpoint(reader.Address())))
	replay := accept(t, reader, udp.ReceiverConfig{StreamID: dataStream})
	for series, want := range map[string]int{"sessions": 3, "recordings": 2, "replays": 1} {
		if got := m.metric(series); got != want {
			t.Errorf("the metric of %s is %d", series, got)
		}
	}

	closes.send(control.Close, nil)
	wantEnd(t, closes.responses, udp.ErrRevoked)
	// A request is served even if its client does not wait for the answer.
	hangsUp.send(control.StopByRecording, about(unwanted.id))
	if err := hangsUp.requests.Finish(patient(t)); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the sessions to end", func() bool { return m.metric("sessions") == 1 })
	if stop := stays.ask(control.StopPosition, about(unwanted.id)); stop != 0 {
		t.Errorf("the recording that was stopped has the stop position %d", stop)
	}

	stays.publish(recorded, "two")
	wantMessage(t, replay, "one")
	wantMessage(t, replay, "two")

	if err := m.stop(); err != nil {
		t.Fatal(err)
	}
	wantEnd(t, stays.responses, udp.ErrRevoked)
	if !canBind(m.aeron) || !canBind(next(m.aeron)) {
		t.Error("the member has kept its ports")
	}
}

func TestAClientThatDoesNotReadDelaysNobodyAndIsDropped(t *testing.T) {
	t.Parallel()
	m := newMember(t).start()
	deaf, other := connect(t, m.aeron, ""), connect(t, m.aeron, "")
	other.record("|alias=" + strings.Repeat("x", 900))
	for range 200 {
		deaf.send(control.List, func(r *control.Request) { r.Recording, r.Count = 0, 1 })
	}
	eventually(t, "the session to end", func() bool {
		other.ask(control.ArchiveID, nil)
		return strings.Contains(m.logged(), "the client does not read its responses")
	})
	other.ask(control.ArchiveID, nil)
}

func TestRequestsThatAreSentAheadAreAllAnsweredInOrder(t *testing.T) {
	t.Parallel()
	c := connect(t, newMember(t).start().aeron, "")
	const requests = 500
	first := c.correlation + 1
	for range requests {
		c.send(control.ArchiveID, nil)
	}
	for i := range control.CorrelationID(requests) {
		if response := expect[*control.Response](t, c.responses); response.Correlation != first+i {
			t.Fatalf("answer %d is %+v", i, response)
		}
	}
}

// acceptResponse joins the response stream that a request stream is told of.
func acceptResponse(t *testing.T, requests *udp.Sender, at netip.AddrPort, stream catalog.StreamID) *udp.Messages {
	t.Helper()
	session := must(requests.ResponseSession(patient(t)))
	return accept(t, listen(t), udp.ReceiverConfig{StreamID: stream, SessionID: &session, Control: at, Response: true})
}

func TestResponseChannelsNeedNoAddressOfTheClient(t *testing.T) {
	t.Parallel()
	m := newMember(t).start()
	at := freePair(t)
	channel := "aeron:udp?control-mode=response|control=" + at.String()
	c := &client{t: t, requests: dial(t, m.aeron, 10, true)}
	c.sendConnect(channel, nil)
	c.responses = acceptResponse(t, c.requests, at, responseStream)
	c.session = control.SessionID(must(c.answer()))
	recorded, another := c.record("", "one"), c.record("", "other")
	c.stop(recorded)

	second := dial(t, m.aeron, 10, true)
	replayWith := func(token int64) error {
		sendOn(t, second, c.build(control.Replay, func(r *control.Request) {
			replayTo(recorded.id, channel)(r)
			r.Token = token
		}))
		_, err := c.answer()
		return err
	}
	wantRefusal(t, replayWith(c.ask(control.ReplayToken, about(another.id))), control.Generic, "another recording")
	token := c.ask(control.ReplayToken, about(recorded.id))
	if err := replayWith(token); err != nil {
		t.Fatal(err)
	}
	replay := acceptResponse(t, second, at, dataStream)
	wantMessage(t, replay, "one")
	wantEnd(t, replay, io.EOF)
	wantRefusal(t, replayWith(token), control.Generic, "used up")
}

func TestAFollowersSessionOutlivesTheLeaderAndSeesTheClustersEvents(t *testing.T) {
	t.Parallel()
	members := clustertest.Start(t, clustertest.Options{Aeron: true})
	leader, followers := members.Leader(), members.Followers()
	for _, m := range must(members.Client().Status(t.Context())).Members {
		hasIt := func(known *clustertest.Member) bool { return known.Name() == m.Name && known.AeronAddress() == m.Aeron }
		if !slices.ContainsFunc(members.Members(), hasIt) {
			t.Errorf("status gives %s the Aeron address %q", m.Name, m.Aeron)
		}
	}
	c := connect(t, netip.MustParseAddrPort(followers[0].AeronAddress()), "")
	elsewhere := netip.MustParseAddrPort(followers[1].AeronAddress())
	events := accept(t, listen(t), udp.ReceiverConfig{StreamID: 30, Control: next(elsewhere)})
	if c.ask(control.ArchiveID, nil) != connect(t, elsewhere, "").ask(control.ArchiveID, nil) {
		t.Error("two members are different archives")
	}

	recorded := c.record("|alias=orders")
	started := expect[*control.Started](t, events)
	if started.Recording != recorded.id || !strings.HasSuffix(started.OriginalChannel, "|alias=orders") {
		t.Errorf("the first event is %+v", started)
	}
	c.publish(recorded, "one")
	end := recorded.publisher.Position()
	if got := expect[*control.Progress](t, events); *got != (control.Progress{Recording: recorded.id, Position: end}) {
		t.Errorf("the progress is %+v", got)
	}

	leader.Kill()
	if got := c.ask(control.MaxPosition, about(recorded.id)); got != int64(end) {
		t.Errorf("after the election the recording ends at %d, not %d", got, end)
	}
	c.stop(recorded)
	if got := fmt.Sprint(*expect[*control.Stopped](t, events)); got != fmt.Sprintf("{%d 0 %d}", recorded.id, end) {
		t.Errorf("the stop is %s", got)
	}
}
