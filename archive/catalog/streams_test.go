package catalog

import (
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestHeadsFollowStartsRenamesAndPurges(t *testing.T) {
	const mostRecordings = 30
	random := rand.New(rand.NewPCG(1, 2))
	ids := func(recordings iter.Seq[*Recording]) (all []RecordingID) {
		for r := range recordings {
			all = append(all, r.ID)
		}
		return all
	}
	var s Recordings
	for step := range 2000 {
		id := RecordingID(1 + random.IntN(mostRecordings))
		if random.IntN(3) == 0 {
			s.remove(id)
		} else {
			channel, stream := fmt.Sprint(random.IntN(4)), StreamID(random.IntN(2))
			s.Put(&Recording{ID: id, Channel: channel, Stream: stream, Stopped: step%2 == 0, Spans: []Span{{}}})
		}

		newest := map[string]RecordingID{}
		var builder Builder
		for r := range s.All() {
			newest[fmt.Sprint(r.Channel, "/", r.Stream)] = r.ID
			if err := builder.AddRecording(r); err != nil {
				t.Fatal(err)
			}
		}
		built, err := builder.Catalog(Head{LastRecording: mostRecordings})
		if err != nil {
			t.Fatal(err)
		}
		want := slices.Sorted(maps.Values(newest))
		backward := ids(s.HeadsBackward())
		slices.Reverse(backward)
		for _, got := range [][]RecordingID{ids(s.Heads(0)), backward, ids(built.Recordings.Heads(0))} {
			if !slices.Equal(got, want) {
				t.Fatalf("after step %d the heads are %v, want %v", step, got, want)
			}
		}
		if len(want) > 0 && !slices.Equal(ids(s.Heads(want[0])), want[1:]) {
			t.Fatalf("after step %d the heads above %d are not %v", step, want[0], want[1:])
		}
	}
}
