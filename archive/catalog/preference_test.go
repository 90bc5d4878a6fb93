package catalog

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

func TestWhatBecomesOfAPreference(t *testing.T) {
	prefer := func(name string) Mutation { return Mutation{Prefer: &Prefer{Name: name}} }
	seated := func(ids ...MemberID) Mutation { return Mutation{EndChange: true, Seated: ids} }
	leads := func(id MemberID, from time.Duration) Mutation {
		return Mutation{OpenEpoch: &OpenEpoch{Leader: id}, Time: batch.Time(from)}
	}
	type steps = []Mutation
	before := advance(t, raised(t), leads("n2.a", 0), prefer("n1"), Mutation{ReturnLeader: "n1"})
	for _, row := range []struct {
		sentence string
		steps    steps
		want     string
	}{
		{"each return is counted", steps{{ReturnLeader: "n1"}}, "{n1 2}"},
		{"a short turn as leader proves nothing", steps{leads("n1.a", 0), leads("n2.a", time.Minute)}, "{n1 1}"},
		{"nor does another member's long one", steps{leads("n3.a", time.Hour)}, "{n1 1}"},
		{"its own long one clears the count", steps{leads("n1.a", 0), leads("n2.a", provenAfter)}, "{n1 0}"},
		{"and so does preferring it again, which is no news", steps{prefer("n1")}, "{n1 0}"},
		{"another member starts afresh", steps{prefer("n2")}, "{n2 0}, leader_preferred n2"},
		{"it is cleared once", steps{prefer(""), prefer("")}, "{ 0}, leader_preference_cleared n1"},
		{"it outlives a wiped disk", steps{seated("n1.b", "n2.a")}, "{n1 1}"},
		{"it leaves with its name", steps{seated("n2.a", "n4.a")}, "{ 0}, leader_preference_cleared n1"},
	} {
		c, err := decodeSnapshot(advance(t, before, row.steps...).Encode())
		if err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprint(c.Preferred)
		events, _ := c.EventsAfter(before.LastEvent)
		for _, event := range events {
			got += fmt.Sprintf(", %s %s", event.Kind, event.Detail)
		}
		if got != row.want {
			t.Errorf("%s: got %q, want %q", row.sentence, got, row.want)
		}
	}

	overtaken := Mutation{Epoch: before.Epoch.Number, ReturnLeader: "n3"}
	if _, _, err := before.Apply(before.Index+1, overtaken); !errors.Is(err, fault.Conflict) {
		t.Errorf("a return to a member that is not preferred gave %v", err)
	}
	if forced := before.Forced(0); forced.Preferred != (Preference{}) {
		t.Errorf("a survivor's new cluster prefers %v", forced.Preferred)
	}
}
