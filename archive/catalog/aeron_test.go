package catalog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

var someGeometry = Geometry{TermLength: MinTermLength, MTU: 1408, InitialTermID: -7}

// subscribed is the id of the subscription in receiving.
const subscribed SubscriptionID = 3

func subscription(key string, change func(*Subscribe)) Mutation {
	s := Subscribe{Subscription: Subscription{Channel: "aeron:udp?" + key, Key: key, Name: "feed", Asker: Asker{1, 2}}}
	if change != nil {
		change(&s)
	}
	return Mutation{Aeron: &AeronChange{Subscribe: &s}}
}

func publisher(id SubscriptionID, session SessionID) Mutation {
	return creation("feed", func(c *Create) {
		c.Aeron = &Aeron{Geometry: someGeometry, Session: session, Subscription: id, Joined: 4096}
	})
}

// receiving has a subscription, whose sessions 1 and 2 are recordings 1 and 2.
func receiving(t *testing.T, change func(*Subscribe)) *Catalog {
	epoch := Mutation{OpenEpoch: &OpenEpoch{Leader: "n1.x", Voters: []MemberID{"n1.x"}}}
	return advance(t, &Catalog{}, epoch, Mutation{RaiseFormat: Format2}, subscription("a", change),
		publisher(subscribed, 1), publisher(subscribed, 2))
}

func stopAt(c *Catalog, id RecordingID, at batch.Position, lastEnd BytePosition) Mutation {
	return Mutation{Recording: id, Stop: &Stop{Span: c.Recordings.Get(id).LastSpan().ID, At: at, Byte: &lastEnd}}
}

func about(id RecordingID, change AeronChange) Mutation {
	return Mutation{Recording: id, Aeron: &change}
}

func try(c *Catalog, m Mutation) (*Catalog, Outcome, error) {
	m.Epoch = c.Epoch.Number
	return c.Apply(c.Index+1, m)
}

func TestAeronRefusalsChangeNothing(t *testing.T) {
	c := receiving(t, nil)
	c = advance(t, c, stopAt(c, 2, 10, 8192), creation("native", nil), subscription("b", nil))
	open := c.Subscriptions[1].ID
	extension := func(g Geometry, at BytePosition) Mutation {
		return Mutation{Recording: 2, Extend: &Extend{From: 10, Aeron: &Aeron{Geometry: g, Joined: at}}}
	}
	crowded := publisher(open, 1)
	crowded.Create.MaxActive = 2
	for what, want := range map[string]struct {
		m    Mutation
		kind string // the refusal's reason, or else its code
	}{
		"the same key":        {subscription("a", nil), "active_subscription"},
		"too many":            {subscription("c", func(s *Subscribe) { s.MaxActive = 2 }), "limit"},
		"too much text":       {subscription(strings.Repeat("c", maxSubscribedText), nil), "limit"},
		"a native one's name": {subscription("c", func(s *Subscribe) { s.Name = "native" }), "conflict"},
		"extend an active":    {subscription("c", func(s *Subscribe) { s.Extends = 1 }), "active_recording"},
		"another stream": {subscription("c", func(s *Subscribe) {
			s.Extends, s.Stream = 2, 9
		}), "not_found"},
		"unknown id":          {about(0, AeronChange{Unsubscribe: &Unsubscribe{ID: 99}}), "unknown_subscription"},
		"unknown key":         {about(0, AeronChange{Unsubscribe: &Unsubscribe{Key: "z"}}), "unknown_subscription"},
		"join a closing one":  {publisher(subscribed, 3), "unknown_subscription"},
		"join over the limit": {crowded, "limit"},
		"join elsewhere":      {extension(someGeometry, 8224), "invalid_extension"},
		"another geometry":    {extension(Geometry{TermLength: MinTermLength, MTU: 64}, 8192), "invalid_extension"},
		"no geometry":         {extension(Geometry{}, 8192), "invalid"},
		"a native start":      {creation("feed", nil), "conflict"},
		"a native producer":   {Mutation{Recording: 1, Claim: "mine"}, "conflict"},
		"a fenced tail":       {about(1, AeronChange{Tail: &Mark{Byte: 8192}, Generation: 9}), "fenced"},
		"a fenced end":        {about(1, AeronChange{End: &Ending{}, Generation: 9}), "fenced"},
		"trim past the stop":  {about(2, AeronChange{Trim: &Trim{From: 4096, To: MinTermLength}}), "unavailable"},
		"a native recording":  {about(3, AeronChange{Dismiss: true}), "not_found"},
	} {
		before := c.Encode()
		after, _, err := try(c, want.m)
		after.Index = c.Index
		refusal, refused := errors.AsType[*fault.Error](err)
		if !refused || cmp.Or(string(refusal.Reason), string(refusal.Code)) != want.kind {
			t.Errorf("%s gave %#v, want %s", what, err, want.kind)
		}
		if !bytes.Equal(before, c.Encode()) || !bytes.Equal(before, after.Encode()) {
			t.Errorf("%s has changed the catalog", what)
		}
		if _, err := want.m.Within(Format1); err == nil && !strings.HasPrefix(what, "a native") {
			t.Errorf("%s passes at format 1", what)
		}
	}
}

func TestHowASubscriptionEnds(t *testing.T) {
	autoStop := func(s *Subscribe) { s.AutoStop = true }
	unheard := &Ending{Problem: "unheard", Silent: true, Unheard: true}
	for what, c := range map[string]struct {
		change func(*Subscribe)
		cause  AeronChange // of the stop of recording 1
		// What is left once that has stopped.
		subscribed, closing, otherEnds bool
	}{
		"the stream's end":  {cause: AeronChange{End: &Ending{}}, subscribed: true},
		"an auto-stop":      {change: autoStop, cause: AeronChange{End: &Ending{}}, otherEnds: true},
		"a loss":            {change: autoStop, cause: AeronChange{End: &Ending{Problem: "gap"}}, subscribed: true},
		"a doubt":           {change: autoStop, cause: AeronChange{End: unheard}, otherEnds: true},
		"a stop by id":      {cause: AeronChange{Dismiss: true}, subscribed: true, closing: true},
		"a client's ending": {cause: AeronChange{Unsubscribe: &Unsubscribe{Key: "a"}}, otherEnds: true},
	} {
		now := advance(t, receiving(t, c.change), about(1, c.cause))
		if _, _, err := try(now, publisher(subscribed, 1)); !errors.Is(err, fault.Unavailable) {
			t.Errorf("after %s, joining the recording that is to stop gave %v", what, err)
		}
		now = advance(t, now, stopAt(now, 1, 5, 8192))
		s, found := now.Subscription(subscribed)
		if found != c.subscribed || s.Closing != c.closing || now.Recordings.Get(2).Has(IsEnding) != c.otherEnds {
			t.Errorf("after %s, the subscriptions are %+v, and the other recording has %+v",
				what, now.Subscriptions, now.Recordings.Get(2).Aeron)
		}
		if s.Closing && len(advance(t, now, stopAt(now, 2, 0, 4096)).Subscriptions) > 0 {
			t.Errorf("after %s, the subscription outlives its last recording", what)
		}
	}
}

func TestATailLastsAsLongAsTheMessageBeforeIt(t *testing.T) {
	c := advance(t, receiving(t, nil),
		about(1, AeronChange{Tail: &Mark{10, 9600}}), about(1, AeronChange{Tail: &Mark{9, 9000}}))
	for what, want := range map[string]struct {
		goesOnAt batch.Position
		stop     BytePosition
	}{"kept": {10, 9600}, "lost with its message": {9, 8192}, "overtaken": {11, 8192}} {
		span := c.Recordings.Get(1).LastSpan().ID
		start := StartSpan{Recording: 1, First: want.goesOnAt, After: span, AcceptLoss: true}
		next := advance(t, c, Mutation{StartSpans: []StartSpan{start}})
		next = advance(t, next, stopAt(next, 1, want.goesOnAt, 8192))
		if stop, _ := next.Recordings.Get(1).AeronStop(); stop != want.stop {
			t.Errorf("with a tail that is %s, the stop position is %d", what, stop)
		}
	}
}

func TestSnapshotsAndPackingKeepAeronsState(t *testing.T) {
	for _, length := range []int{10, MaxAeronChannel} { // only the shorter is packed
		c := receiving(t, func(s *Subscribe) { s.Channel = strings.Repeat("c", length) })
		c = advance(t, c, about(1, AeronChange{End: &Ending{Problem: "gap"}}), about(2, AeronChange{Dismiss: true}))
		want := *c.Recordings.Get(1).Aeron
		want.Tail, want.Subscription, want.Asker, want.Ending = Mark{5, 8192}, 0, Asker{}, nil
		c = advance(t, c, stopAt(c, 1, 5, 8192))

		restored, err := ReadSnapshot(bytes.NewReader(c.Encode()), nil)
		if err != nil || !bytes.Equal(restored.Encode(), c.Encode()) {
			t.Fatalf("the snapshot does not give the catalog back: %v", err)
		}
		if got := *restored.Forced(1).Recordings.Get(1).Aeron; !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if restored.Receiving(subscribed, 2) == nil || restored.Recordings.Count(IsEnding) != 1 {
			t.Error("the restored catalog cannot find the recording that is received")
		}
	}
}

func TestAnAeronListingReadsNoNativeRecording(t *testing.T) {
	c := receiving(t, nil)
	list := func() {
		for _, scope := range []AeronScope{{}, {Stream: new(StreamID), NewestFirst: true}} {
			if found := slices.Collect(c.Recordings.SeenByAeron(scope)); len(found) != 2 {
				t.Fatalf("listed %d recordings", len(found))
			}
		}
	}
	alone := testing.AllocsPerRun(3, list)
	for id := RecordingID(3); id < 2000; id++ {
		c.Recordings.Put(&Recording{ID: id, Channel: fmt.Sprint(id), Stopped: true, Spans: []Span{{ID: 1}}})
	}
	// Reading a stopped recording unpacks it, which allocates.
	if beside := testing.AllocsPerRun(3, list); beside > alone+10 {
		t.Errorf("a listing allocates %v times alone, and %v times beside native recordings", alone, beside)
	}
}

func TestAeronsSegmentLength(t *testing.T) {
	for _, c := range []struct {
		size       int64
		term, want int32
	}{
		{64 << 10, 64 << 10, 64 << 10},
		{100_000, 64 << 10, 128 << 10},
		{64 << 10, 16 << 20, 16 << 20},
		{1e9, 64 << 10, 1 << 30},
	} {
		if got := SegmentLengthFor(c.size, Geometry{TermLength: c.term}); got != c.want {
			t.Errorf("%+v gave %d", c, got)
		}
	}
}

func TestAnExtensionAfterALossHidesNothingBelowTheStart(t *testing.T) {
	c := receiving(t, nil)
	c = advance(t, c, stopAt(c, 1, 100, 3*MinTermLength),
		about(1, AeronChange{Trim: &Trim{From: 4096, To: 2 * MinTermLength, Delete: true}}),
		Mutation{Recording: 1, Truncate: &Truncate{At: 10, Lost: true}},
		Mutation{Recording: 1, Extend: &Extend{From: 10, Aeron: &Aeron{Geometry: someGeometry, Joined: 8192}}})
	if a := c.Recordings.Get(1).Aeron; a.Start != 8192 || a.DeletedBelow != 8192 {
		t.Errorf("a publisher goes on at 8192 in %+v", a)
	}
}

func TestASubscriptionRemembersItsLastSilentPublishers(t *testing.T) {
	c := receiving(t, nil)
	const first, last = 3, 3 + maxSilent
	for session := SessionID(first); session <= last; session++ {
		c = advance(t, c, publisher(subscribed, session))
		id := c.Receiving(subscribed, session).ID
		c = advance(t, c, about(id, AeronChange{End: &Ending{Silent: true}}))
		c = advance(t, c, stopAt(c, id, 5, 8192))
	}
	before := c.Encode()
	for what, back := range map[string]struct {
		session  SessionID
		mtu      int32
		at, want BytePosition
	}{
		"further on":       {last, someGeometry.MTU, 9600, 8192},
		"begun anew":       {last, someGeometry.MTU, 0, 0},
		"another geometry": {last, 64, 9600, 9600},
		"forgotten":        {first, someGeometry.MTU, 9600, 9600},
	} {
		m := publisher(subscribed, back.session)
		m.Create.Aeron.Geometry.MTU, m.Create.Aeron.Joined = back.mtu, back.at
		next := advance(t, c, m)
		if start := next.Receiving(subscribed, back.session).Aeron.Start; start != back.want {
			t.Errorf("%s: the recording begins at %d, want %d", what, start, back.want)
		}
		s, _ := next.Subscription(subscribed)
		if _, remembered := s.forgetSilent(back.session); remembered {
			t.Errorf("%s: the publisher is still taken for silent", what)
		}
	}
	if !bytes.Equal(before, c.Encode()) {
		t.Error("an earlier catalog has changed")
	}
}
