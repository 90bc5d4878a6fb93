package rules

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

func TestAConsumerIsWarnedBeforeRetentionReachesIt(t *testing.T) {
	const segment = 100
	for _, c := range []struct {
		backlog Backlog
		limits  catalog.Retention
		want    string
	}{
		{Backlog{Bytes: 1 << 40, Age: time.Hour}, catalog.Retention{}, ""},
		{Backlog{Bytes: 750}, catalog.Retention{MaxBytes: 1100}, ""},
		{Backlog{Bytes: 751}, catalog.Retention{MaxBytes: 1100}, "size"},
		{Backlog{Bytes: 76}, catalog.Retention{MaxBytes: 2 * segment}, "size"}, // one segment may be all that is kept
		{Backlog{Bytes: 1}, catalog.Retention{MaxBytes: segment / 2}, ""},
		{Backlog{Age: 45 * time.Minute}, catalog.Retention{MaxAge: time.Hour}, ""},
		{Backlog{Age: 46 * time.Minute}, catalog.Retention{MaxAge: time.Hour}, "age"},
	} {
		if got := NearlyOvertaken(c.backlog, c.limits, segment); got != c.want {
			t.Errorf("%+v under %+v: got %q, want %q", c.backlog, c.limits, got, c.want)
		}
	}
}

func TestConsumersProblemsFitAScreen(t *testing.T) {
	consumers := []model.Consumer{{}}
	for i := range 7 {
		consumers = append(consumers, model.Consumer{Problem: fmt.Sprint(i), AtRisk: i == 6})
	}
	want := []string{"6", "0", "1", "2", `3 more consumers need attention; "consumers" lists them`}
	if got := ConsumerProblems(consumers); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if got := ConsumerProblems(consumers[:6]); !slices.Equal(got, []string{"0", "1", "2", "3", "4"}) {
		t.Errorf("got %q", got)
	}
}

func TestACrowdOfConsumersSharesFewEntries(t *testing.T) {
	for commits, want := range map[int]time.Duration{1: 10 * time.Millisecond, 20: time.Second / 5, 2000: time.Second / 5} {
		if got := CommitPause(commits); got != want {
			t.Errorf("after %d commits: got %v, want %v", commits, got, want)
		}
	}
}
