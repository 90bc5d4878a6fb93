package catalog

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
)

var everyOperation = Mutation{
	Request: "r", Epoch: 1, Time: 2, Recording: 3,
	OpenEpoch:   &OpenEpoch{Leader: "a.1", Voters: []MemberID{"a.1"}},
	StartSpans:  []StartSpan{{Recording: 4, First: 5, After: 6, AcceptLoss: true}},
	BeginChange: &Change{Add: "b.2", Address: "b:1", Remove: "c.3"}, EndChange: true,
	Create: &Create{
		Channel:     "orders",
		Stream:      7,
		SyncLevel:   1,
		SegmentSize: 8,
		Tag:         9,
		Start:       10,
		Exclusive:   true,
		MaxActive:   11,
	},
	Stop: &Stop{Span: 12, At: 13}, Extend: &Extend{From: 14, MaxActive: 15}, Truncate: &Truncate{At: 16}, Purge: true,
	Detach: &Detach{To: Cursor{17, 18}, Producers: []byte{1}, Delete: true}, DeleteDetached: true, Claim: "gateway",
}

const goldenMutation = "\x01" + `{"request":"r","epoch":1,"time":2,"recording":3,"open_epoch":{"leader":"a.1","voters":["a.1"]},` +
	`"start_spans":[{"recording":4,"first":5,"after":6,"accept_loss":true}],` +
	`"begin_change":{"add":"b.2","address":"b:1","remove":"c.3"},"end_change":true,` +
	`"create":{"channel":"orders","stream":7,"sync_level":1,"segment_size":8,"tag":9,"start":10,"exclusive":true,"max_active":11},` +
	`"stop":{"span":12,"at":13},"extend":{"from":14,"max_active":15},"truncate":{"at":16},"purge":true,` +
	`"detach":{"to":{"position":17,"span":18},"producers":"AQ==","delete":true},"delete_detached":true,"claim":"gateway"}`

var everyField = &Catalog{
	Head: Head{
		Index:         1,
		Epoch:         Epoch{Number: 2, Leader: "a.1", Voters: []MemberID{"a.1"}, Opened: 3},
		LastRecording: 4,
		Change:        &Change{Remove: "c.3"},
	},
	Recordings: RecordingsOf(&Recording{
		ID: 4, Channel: "orders", Stream: 5, SyncLevel: 2, SegmentSize: 6, Tag: 7, Created: 8,
		DeletedBelow: 9, Start: 10, Stopped: true, Stop: 11, StoppedAt: 12,
		Spans:     []Span{{ID: 13, Tag: 7, First: 9, Epoch: 2, Leader: "a.1", Voters: []MemberID{"a.1"}}},
		Cuts:      []Cut{{Index: 14, Position: 11, Time: 15, Lost: true}},
		Producers: []byte{0}, ProducersAt: 10, Claims: map[string]Claim{"gateway": {16, 17}},
	}),
	Outcomes: outcomesOf([]*Outcome{{Request: "r", Index: 18, Recording: 4}}),
}

const goldenSnapshot = "\x01" + `{"index":1,"epoch":{"number":2,"leader":"a.1","voters":["a.1"],"opened":3},"last_recording":4,` +
	`"change":{"remove":"c.3"},"recordings":[{"id":4,"channel":"orders","stream":5,"sync_level":2,"segment_size":6,"tag":7,"created":8,` +
	`"deleted_below":9,"start":10,"stopped":true,"stop":11,"stopped_at":12,` +
	`"spans":[{"id":13,"tag":7,"first":9,"epoch":2,"leader":"a.1","voters":["a.1"]}],` +
	`"cuts":[{"index":14,"position":11,"time":15,"lost":true}],"producers":"AA==","producers_at":10,` +
	`"claims":{"gateway":{"producer":16,"generation":17}}}],"outcomes":[{"request":"r","index":18,"recording":4}]}`

func decodeSnapshot(data []byte) (*Catalog, error) { return ReadSnapshot(bytes.NewReader(data), nil) }

func TestGoldenBytes(t *testing.T) {
	if m, err := DecodeMutation([]byte(goldenMutation)); err != nil || !reflect.DeepEqual(m, everyOperation) || string(m.Encode()) != goldenMutation {
		t.Errorf("the mutation is now %s (%v)", everyOperation.Encode(), err)
	}
	if c, err := decodeSnapshot([]byte(goldenSnapshot)); err != nil || !reflect.DeepEqual(c, everyField) || string(c.Encode()) != goldenSnapshot {
		t.Errorf("the snapshot is now %s (%v)", everyField.Encode(), err)
	}
}

func TestDecodeTellsNewerFromDamaged(t *testing.T) {
	for data, want := range map[string]fault.Code{
		"": fault.Damaged, "\x00{}": fault.Damaged, "\x01{": fault.Damaged, "\x01{}x": fault.Damaged,
		"\x03anything": fault.NewerFormat, "\x01{\"novelty\":1}": fault.NewerFormat,
	} {
		_, mutation := DecodeMutation([]byte(data))
		if _, snapshot := decodeSnapshot([]byte(data)); !errors.Is(mutation, want) || !errors.Is(snapshot, want) {
			t.Errorf("%q: got %v and %v, want %s", data, mutation, snapshot, want)
		}
	}
	for _, recordings := range []string{`null`, `{"id":1}`, `{"id":2,"spans":[{}]}`, `{"id":1,"spans":[{}]},{"id":1,"spans":[{}]}`} {
		if _, err := decodeSnapshot([]byte("\x01" + `{"last_recording":1,"recordings":[` + recordings + `]}`)); !errors.Is(err, fault.Damaged) {
			t.Errorf("%s: got %v", recordings, err)
		}
	}
}

func FuzzMutation(f *testing.F) {
	f.Add([]byte(goldenMutation))
	f.Add(Mutation{Epoch: 8, Recording: 2, Truncate: &Truncate{At: 3}}.Encode())
	f.Add(Mutation{Epoch: 8, Recording: 2, Detach: &Detach{To: Cursor{30, 3}}}.Encode())
	f.Add(Mutation{Epoch: 8, StartSpans: []StartSpan{{Recording: 1, First: 10, After: 9, AcceptLoss: true}}}.Encode())
	before := fixture(f)
	encoded := before.Encode()
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := DecodeMutation(data)
		if err != nil {
			return
		}
		after, _, _ := before.Apply(14, m)
		if _, err := decodeSnapshot(after.Encode()); err != nil || !bytes.Equal(before.Encode(), encoded) {
			t.Fatalf("the next catalog gives %v, or the old one changed", err)
		}
		for r := range after.Recordings.All() {
			if r.DeletedBelow > r.Start || r.Start > r.Settled() {
				t.Errorf("positions out of order: %+v", r)
			}
		}
	})
}

func FuzzSnapshot(f *testing.F) {
	f.Add([]byte(goldenSnapshot))
	f.Add(fixture(f).Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := decodeSnapshot(data)
		if err != nil {
			return
		}
		for r := range c.Recordings.All() {
			_ = r.CheckCursor(Cursor{r.Settled(), 1})
		}
		if again, err := decodeSnapshot(c.Encode()); err != nil || !bytes.Equal(again.Encode(), c.Encode()) {
			t.Errorf("a second round gives %v, or other bytes", err)
		}
	})
}
