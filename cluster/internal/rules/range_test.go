package rules

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// queryOf reads a query such as "orders:since=5" or "#1:from=20,span=2".
func queryOf(text string) api.ReplayQuery {
	w := wordsOf(text, "stream from span length since before follow chain allowPurged unambiguous")[0]
	query := api.ReplayQuery{Chain: w.is("chain"), AllowPurged: w.is("allowPurged"), Unambiguous: w.is("unambiguous")}
	query.Follow = w.is("follow")
	if id, byID := strings.CutPrefix(w.name, "#"); byID {
		query.Recording = catalog.RecordingID(numberOf(id))
	} else {
		query.Channel = w.name
	}
	if w.is("stream") {
		query.Stream = new(catalog.StreamID(w.number("stream", 0)))
	}
	if w.is("from") {
		query.From = &catalog.Cursor{Position: w.position("from", 0), Span: batch.SpanID(w.number("span", 0))}
	}
	if w.is("length") {
		query.Length = new(uint64(w.number("length", 0)))
	}
	if w.is("since") {
		query.Since = new(batch.Time(w.number("since", 0)))
	}
	if w.is("before") {
		query.Before = new(batch.Time(w.number("before", 0)))
	}
	return query
}

func tellRanges(ranges ...api.ReplayRange) string {
	var parts []string
	for _, want := range ranges {
		part := fmt.Sprintf("%d from %d to %d", want.Recording, want.From.Position, want.Until)
		if want.Until == catalog.Unbounded {
			part = fmt.Sprintf("%d from %d on", want.Recording, want.From.Position)
		}
		if want.Pending.Length != nil {
			part += fmt.Sprintf(" for %d messages", *want.Pending.Length)
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}

func TestRecordingOf(t *testing.T) {
	c := catalogOf("stopped running stopped:channel=1")
	c.LastRecording = 4
	for _, row := range []struct{ sentence, query, want string }{
		{"a channel means its active recording", "orders", "2"},
		{"an id means that recording", "#1", "1"},
		{"a typed number must not be a channel too", "#1:unambiguous", "invalid: 1 may be a recording's id, ..."},
		{"and passes if it is none", "#2:unambiguous", "2"},
		{"a stream beside an id must be the right one", "#1:stream=2", "invalid: recording 1 is on stream 1, not 2..."},
		{"an unknown id is not found", "#5:from=7", "not_found: there is no recording 5..."},
		{"unless the reader has read from it", "#5:from=7,span=2", "lost@0: the cluster has gone back, ..."},
		{"a purge is not a return to a backup", "#4:from=7,span=2", "not_found: recording 4 was purged"},
	} {
		var id catalog.RecordingID
		r, err := RecordingOf(c, queryOf(row.query))
		if err == nil {
			id = r.ID
		}
		expectRow(t, row.sentence, answerOf(id, err), row.want)
	}
}

func TestChains(t *testing.T) {
	c := catalogOf("stopped stopped:channel=other stopped:stream=2 running")
	c.Tombstones = catalog.TombstonesOf(&catalog.Tombstone{Channel: "orders", Stream: 1, Oldest: 10, Newest: 20})
	const purged = `purged: the time range reaches into purged recordings of channel "orders", stream 1, ...`
	for _, row := range []struct{ sentence, query, want string }{
		{"without a time, a channel is one recording", "orders", "[4]"},
		{"and so is an id with a time", "#4:since=0", "[4]"},
		{"or a channel with a position", "orders:from=5,since=0", "[4]"},
		{"with a time it is all of them", "orders:since=21", "[1 3 4]"},
		{"or those of one stream", "orders:since=21,stream=1", "[1 4]"},
		{"the range must not take in the last purged moment", "orders:since=20", purged},
		{"nor the first", "orders:before=11", purged},
		{"it may end just before that", "orders:before=10", "[1 3 4]"},
		{"another stream's purge does not matter", "orders:since=0,stream=2", "[3]"},
		{"the reader may settle for what is left", "orders:since=0,allowPurged", "[1 3 4]"},
	} {
		chain, err := Chains(c, queryOf(row.query), c.Recordings.Get(4))
		var ids []catalog.RecordingID
		for _, r := range chain {
			ids = append(ids, r.ID)
		}
		expectRow(t, row.sentence, answerOf(ids, err), row.want)
	}
}

func TestRangeOfARecordingFrom10To150(t *testing.T) {
	c := catalogOf("running:start=10")
	for _, row := range []struct{ sentence, query, want string }{
		{"it is all that is committed", "#1", "1 from 10 to 150, after span 2"},
		{"a position gets the span of the message before it", "#1:from=101", "1 from 101 to 150, after span 5"},
		{"the end is a valid start", "#1:from=150", "1 from 150 to 150, after span 5"},
		{"a follower has no end", "#1:follow", "1 from 10 on, after span 2"},
		{"below the start is purged", "#1:from=9", "purged@10: ... now starts at 10; go on from there"},
		{"beyond the end is out of range", "#1:from=151,follow", "out_of_range@150: ... use one from 10 to 150"},
		{"a cursor of this history passes", "#1:from=100,span=2", "1 from 100 to 150, after span 2"},
		{"one of another does not", "#1:from=101,span=2", "lost@100: ..."},
	} {
		query := queryOf(row.query)
		want, err := Range(DaysOf(c, query, c.Recordings.Get(1)), query, 150)
		got := fmt.Sprintf("%s, after span %d", tellRanges(want), want.From.Span)
		expectRow(t, row.sentence, answerOf(got, err), row.want)
	}
}

func TestCheckFrontThatWentFromTime10To20(t *testing.T) {
	r := catalogOf("running:start=40").Recordings.Get(1)
	r.Created = 10
	for _, row := range []struct{ sentence, query, want string }{
		{"a later range passes", "#1:since=21", "ok"},
		{"so does one from before the recording was made", "#1:before=10", "ok"},
		{"one that touches the front does not",
			"#1:since=20", "purged@40: the time range reaches below position 40 ..."},
	} {
		expectRow(t, row.sentence, answerOf("ok", CheckFront(r, queryOf(row.query), 20)), row.want)
	}
}

func TestPlan(t *testing.T) {
	two := []api.ReplayRange{{Recording: 1, From: catalog.Cursor{Position: 10}, Until: 20}, {Recording: 2, Until: 5}}
	toCome := []api.ReplayRange{{Recording: 1, Until: catalog.Unbounded, Pending: api.Pending{Since: new(batch.Time)}}}
	for _, row := range []struct {
		sentence, query string
		ranges          []api.ReplayRange
		want            string
	}{
		{"a length runs on into the next recording", "orders:chain,length=12", two, "1 from 10 to 20, 2 from 0 to 2"},
		{"and may be more than there is", "orders:chain,length=99", two, "1 from 10 to 20, 2 from 0 to 5"},
		{"a reader of one recording is refused two", "orders", two, "conflict: the time range covers several ..."},
		{"unless its length ends in the first", "orders:length=10", two, "1 from 10 to 20"},
		{"the reader counts if the first message is still to come",
			"#1:length=3", toCome, "1 from 0 on for 3 messages"},
		{"a length of 0 waits for nothing", "#1:length=0", toCome, "1 from 0 to 0"},
		{"a chain may fill its limit", "orders:chain", make([]api.ReplayRange, MaxChain), "0 from 0 to 0, ..."},
		{"and no more",
			"orders:chain", make([]api.ReplayRange, MaxChain+1), "too_large: ... over 4096 recordings, ..."},
	} {
		plan, err := Plan(queryOf(row.query), row.ranges)
		got := tellRanges(append([]api.ReplayRange{plan.ReplayRange}, plan.Then...)...)
		expectRow(t, row.sentence, answerOf(got, err), row.want)
	}
}

func TestCheckTimeGoesOnFrom20(t *testing.T) {
	for _, row := range []struct {
		sentence   string
		backBegins batch.Time
		want       string
	}{
		{"time may stand still at the join", 20, "ok"},
		{"an empty recording has no time", 0, "ok"},
		{"time may not go back",
			19, "conflict: recording 1 ends at ...00.00000002Z and recording 2 begins earlier, ..."},
	} {
		expectRow(t, row.sentence, answerOf("ok", CheckTimeGoesOn(1, 2, 20, row.backBegins)), row.want)
	}
}
